//! `hakase fleet` without its package. `fleet/acceptance` tests a real fleet.

use crate::support::*;

#[test]
fn without_its_program_it_says_how_to_install_that() {
    let rig = Rig::new(steps([]));
    has(
        &rig.sh(r#"PATH=/nowhere "$0" fleet list 2>&1; echo "exit $?""#),
        &["cargo install", "--path fleet", "exit 2"],
    );
}

#[test]
fn a_service_on_another_machine_needs_a_credential() {
    let fleet = json!({"store": "s3://bucket", "temporal": {"address": "temporal.example.com:7233"}});
    let rig = Rig::new(steps([])).configured(json!({"fleet": fleet}));
    has(&rig.sh(r#""$0" doctor; true"#), &["fleet.temporal.address", "api_key"]);
}
