//! `oarlock devices`.

use crate::Outcome;

#[cfg(feature = "vulkan")]
pub(super) fn list(as_json: bool) -> Outcome {
    use serde_json::json;

    let devices = oarlock_vulkan::devices()?;
    let objects = devices.iter().map(|device| {
        json!({ "index": device.index, "name": device.name, "kind": device.kind.to_string(), "memory_bytes": device.memory })
    });
    super::print(as_json, &json!({ "devices": objects.collect::<Vec<_>>() }), || {
        let line = |device: &oarlock_vulkan::Device| {
            (
                device.index.to_string(),
                format!("{} ({}, {})", device.name, device.kind, indicatif::HumanBytes(device.memory)),
            )
        };
        devices.iter().map(line).collect()
    })
}

#[cfg(not(feature = "vulkan"))]
pub(super) fn list(_: bool) -> Outcome {
    Err(oarlock_core::error!(Backend, "this build has no Vulkan backend; build with the feature `vulkan`").into())
}
