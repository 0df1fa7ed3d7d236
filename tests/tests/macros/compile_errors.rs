//! Each mistake is one error, on the offending token. `TRYBUILD=overwrite` renews the `.stderr` files.

#[test]
fn mistakes_name_their_fix() {
    trybuild::TestCases::new().compile_fail("tests/macros/ui/*.rs");
}
