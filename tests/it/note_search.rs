//! Notes that are found by their meaning or from another folder, and the sources that they carry.

use std::sync::{Arc, Mutex};

use crate::support::*;

/// Serves embeddings in which texts about vehicles lie together, and returns the texts that it has been sent.
fn embeddings() -> (Site, Arc<Mutex<Vec<String>>>) {
    let texts = Arc::new(Mutex::new(Vec::new()));
    let seen = texts.clone();
    let embed = move |body: String| async move {
        let inputs: Vec<String> =
            serde_json::from_value(serde_json::from_str::<Value>(&body).unwrap()["input"].take()).unwrap();
        let item = |(index, text): (usize, &String)| {
            let is_vehicle = ["car", "automobile"].iter().any(|word| text.contains(word));
            json!({"index": index, "embedding": if is_vehicle { [3, 0] } else { [0, 2] }})
        };
        let data: Vec<Value> = inputs.iter().enumerate().rev().map(item).collect();
        seen.lock().unwrap().extend(inputs);
        json!({"data": data}).to_string()
    };
    (Site::start(axum::Router::new().route("/v1/embeddings", axum::routing::post(embed))), texts)
}

fn with_embeddings(origin: &str) -> Rig {
    let model =
        json!({"provider": "openai-compatible", "base_url": format!("{origin}/v1"), "model_name": "e"});
    let rig =
        Rig::new(steps([])).configured(json!({"models": {"vectors": model}, "embedding_model": "vectors"}));
    rig.write("knowledge/repairs.md", "The automobile needs new brakes.");
    rig.write("knowledge/soup.md", "Lentils and onions.");
    rig
}

fn slugs(rig: &Rig, query: &str) -> Vec<Value> {
    rig.listing(&["knowledge", "search", query]).iter().map(|note| note["slug"].clone()).collect()
}

#[test]
fn a_note_is_found_by_its_meaning_and_embedded_once() {
    let (site, texts) = embeddings();
    let rig = with_embeddings(&site.origin);
    assert_eq!(slugs(&rig, "car"), ["repairs"]);
    // A note that has only just been written is read again by each search.
    wait_for("a search that embeds only its query", || {
        texts.lock().unwrap().clear();
        slugs(&rig, "car") == ["repairs"] && *texts.lock().unwrap() == ["car"]
    });
    rig.write("knowledge/repairs.md", "All is mended.");
    assert!(slugs(&rig, "car").is_empty());
}

#[test]
fn without_its_server_a_search_goes_by_words_and_says_so() {
    let site = Site::start(axum::Router::new());
    let printed = with_embeddings(&site.origin).run(&["knowledge", "search", "lentils"]);
    has(&printed.out, &["soup"]);
    has(&printed.err, &["Only words were searched", "embedding model e failed"]);
}

#[test]
fn a_note_is_found_and_read_from_another_folder_unless_that_is_turned_off() {
    let mut rig = Rig::new(steps([
        call("search_knowledge", json!({"query": "tides"})),
        call("recall_knowledge", json!({"name": "Spring tides"})),
    ]));
    rig.run(&["knowledge", "create", "Spring tides", "--content", "They follow the full moon."]);
    let path = rig.work.join("knowledge/spring-tides.md");
    rig.work = rig.root.join("elsewhere");
    std::fs::create_dir(&rig.work).unwrap();
    let results = rig.results();
    has(&results[0], &[path.to_str().unwrap()]);
    has(&results[1], &["full moon"]);
    has(&rig.run(&["knowledge", "read", path.to_str().unwrap()]).out, &["full moon"]);
    rig.configure(json!({"knowledge_across_folders": false}));
    assert!(slugs(&rig, "tides").is_empty());
}

#[test]
fn the_sources_of_a_recalled_note_count_as_read_and_their_quotations_are_checked() {
    let rig = Rig::new(steps([])).configured(json!({"web": {"allow_hosts": ["127.0.0.1"]}}));
    let url = rig.page("/tides", "text/plain", "Spring tides follow the full moon.");
    rig.script(steps([
        fetch(&url),
        call("save_knowledge", json!({"title": "Tides", "content": "See the source.", "sources": [url]})),
    ]));
    rig.run(&["run", "go"]);
    let answer = say(&format!("\"tides follow the full moon\" and \"tides follow the wind\" {url}"));
    rig.script(steps([call("recall_knowledge", json!({"name": "Tides"})), answer.clone(), answer]));
    let printed = rig.run(&["run", "go"]).err;
    has(&printed, &["read on 20", "for the note \"Tides\"", "quotation not found", "follow the wind"]);
    assert!(!printed.contains("unread") && printed.matches("quotation not found").count() == 1, "{printed}");
}
