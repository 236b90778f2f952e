//! The backend suite, on the best device. `.ci/vulkan` runs it under the validation layer.

use oarlock_conformance::backend;
use oarlock_cpu::Pool;
use oarlock_vulkan::Vulkan;

#[test]
#[ignore = "needs a Vulkan driver"]
fn the_best_device_conforms() {
    backend::check(&Vulkan::new(None).unwrap(), &Pool::new(3).unwrap());
}
