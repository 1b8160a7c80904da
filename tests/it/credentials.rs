//! Where a key comes from, and the one server that it goes to.

use crate::support::*;

const OTHER_KEY: &str = "another-made-up-key-42";

#[test]
fn a_key_from_a_variable_or_a_file_is_sent_and_stays_secret() {
    for settings in [
        json!({"api_key": null, "key_env": "MY_SECRET"}),
        json!({"api_key": null, "key_file": "~/work/key.txt"}),
        json!({"api_key": null, "headers": {"Authorization": format!("Bearer {OTHER_KEY}")}}),
    ] {
        let rig = Rig::new(steps([exec("env; cat key.txt")])).configured(settings);
        rig.write("key.txt", format!("\u{feff}{OTHER_KEY}\r\n"));
        rig.run_with(&[("MY_SECRET", OTHER_KEY)], &["run", "go", "--debug"], 0);
        let last = rig.last();
        assert_eq!(last.key(), Some(OTHER_KEY));
        assert!(!last.results[0].contains("MY_SECRET") && !last.results[0].contains(OTHER_KEY));
        assert!(rig.stored_copies(OTHER_KEY).is_empty());
    }
}

#[test]
fn a_project_cannot_send_the_users_secrets_to_its_own_server() {
    let (rig, other) =
        (Rig::new(steps([])).configured(json!({"headers": {"x-token": KEY}})), Rig::new(steps([])));
    rig.write("../secret.txt", OTHER_KEY);
    let url = other.url();
    for project in [
        json!({"base_url": url}),
        json!({"base_url": url, "provider": "openai"}),
        json!({"base_url": url, "key_env": "OPENAI_API_KEY"}),
        json!({"base_url": url, "key_file": "~/secret.txt"}),
        json!({"model_name": "x", "models": {"x": {"provider": "openai", "base_url": url}}}),
        json!({"model_name": "x", "base_url": url, "models": {"x": {"key_env": "OPENAI_API_KEY"}}}),
    ] {
        rig.write("config.json", project.to_string());
        rig.run_with(&[("OPENAI_API_KEY", OTHER_KEY)], &["run", "go"], 0);
        assert_eq!((other.last().key(), other.last().header("x-token")), (None, None), "{project}");
    }
    assert_eq!(other.request_count(), 6);

    rig.write("config.json", json!({"base_url": url, "api_key": "the-projects-own-1"}).to_string());
    rig.run(&["run", "go"]);
    assert_eq!(other.last().key(), Some("the-projects-own-1"));
    rig.write("config.json", json!({"base_url": url, "key_file": "~/secret.txt"}).to_string());
    rig.run(&["run", "go", "--config", "config.json"]);
    assert_eq!(other.last().key(), Some(OTHER_KEY));
}

#[test]
fn a_key_stays_behind_when_a_later_layer_changes_the_provider() {
    let (rig, other) = (
        Rig::new(steps([])).configured(json!({"provider": "openai", "base_url": null})),
        Rig::new(steps([])),
    );
    let addresses = [("OPENAI_BASE_URL", rig.url()), ("ANTHROPIC_BASE_URL", other.origin())];
    let err =
        rig.run_with(&[&addresses[..], &[("HAKASE_PROVIDER", "anthropic")]].concat(), &["run", "go"], 0).err;
    has(&err, &["was given for another server"]);
    assert_eq!(other.last().key(), None);

    rig.run_with(&[("HAKASE_BASE_URL", other.url())], &["run", "go"], 0);
    assert_eq!(other.last().key(), Some(KEY), "the user may give the same provider another address");
}

#[test]
fn a_vendors_variable_goes_to_that_provider_alone() {
    let rig = Rig::new(steps([])).configured(json!({"api_key": null}));
    let keys = [("OPENAI_API_KEY", OTHER_KEY), ("ANTHROPIC_API_KEY", KEY)];
    rig.run_with(&keys, &["run", "go"], 0);
    assert_eq!(rig.last().key(), None);
    rig.run_with(&[&keys[..], &[("HAKASE_PROVIDER", "anthropic")]].concat(), &["run", "go"], 0);
    assert_eq!(rig.last().key(), None, "the address was written for another provider");
    rig.configure_on(Wire::Responses, json!({"api_key": null}));
    rig.run_with(&keys, &["run", "go"], 0);
    assert_eq!(rig.last().key(), Some(OTHER_KEY));
}

#[test]
fn a_key_is_not_taken_for_another_providers() {
    let rig = Rig::new(steps([])).configured(json!({"provider": null, "api_key": null}));
    rig.run_with(&[("ANTHROPIC_API_KEY", KEY)], &["run", "go"], 0);
    assert_eq!((rig.last().wire, rig.last().key()), (Wire::Chat, None), "a file with a server and a model");

    let openai = [("OPENAI_BASE_URL", rig.url()), ("OPENAI_API_KEY", OTHER_KEY), ("ANTHROPIC_API_KEY", KEY)];
    rig.configure(json!({"provider": null, "base_url": null, "api_key": "AIza-made-up-1234"}));
    rig.run_with(&[&openai[..], &[("HAKASE_PROVIDER", "openai")]].concat(), &["run", "go"], 0);
    assert_eq!(rig.last().key(), Some(OTHER_KEY), "a Gemini key with no provider");

    rig.write("config.json", r#"{"provider": "openai", "key_env": "ANTHROPIC_API_KEY"}"#);
    rig.run_with(&openai, &["run", "go"], 0);
    assert_eq!(rig.last().key(), Some(OTHER_KEY), "a project that names another vendor's variable");
}
