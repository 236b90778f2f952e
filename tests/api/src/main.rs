//! Prints the public items in a file of rustdoc's JSON, one a line. `.ci/public-api` runs it.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let json = std::env::args().nth(1).ok_or("name a file of rustdoc's JSON")?;
    let builder = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).omit_auto_trait_impls(true);
    // A derived trait's own line says all that its methods would.
    let derived =
        ["::clone(", "::fmt(", "::eq(", "::cmp(", "::partial_cmp(", "::hash<", "::serialize<", "::deserialize<"];
    let lines = builder.build()?.items().map(ToString::to_string).collect::<std::collections::BTreeSet<_>>();
    lines.iter().filter(|line| !derived.iter().any(|method| line.contains(method))).for_each(|line| println!("{line}"));
    Ok(())
}
