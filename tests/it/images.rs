//! The `vision` tool, `--attach`, and models that cannot see.

use base64::prelude::*;
use image::ImageFormat;

use crate::support::*;

pub fn picture(width: u32, height: u32, format: ImageFormat) -> Vec<u8> {
    let mut bytes = std::io::Cursor::new(Vec::new());
    image::RgbImage::new(width, height).write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

fn dot() -> Vec<u8> {
    picture(2, 2, ImageFormat::Png)
}

fn look(place: &str) -> Answer {
    call("vision", json!({"image_url": place, "question": "What colour?"}))
}

fn with_dot(script: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Rig {
    let rig = Rig::new(script);
    rig.write("dot.png", dot());
    rig
}

/// The model `eyes` describes what it is shown, and the others follow the script.
fn with_eyes(script: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Rig {
    with_dot(move |request| match (request.model.as_str(), request.images.len()) {
        ("eyes", 1) => say(&format!("A black dot. ({})", request.goal)),
        _ => script(request),
    })
}

#[test]
fn attached_and_loaded_images_reach_the_model_on_every_wire() {
    let data_url =
        format!("data:image/gif;base64,{}", BASE64_STANDARD.encode(picture(3, 3, ImageFormat::Gif)));
    for wire in WIRES {
        let rig = with_dot(steps([together([look("wide.bmp"), exec("true"), look(&data_url)])])).on(wire);
        rig.write("wide.bmp", picture(3000, 30, ImageFormat::Bmp));
        rig.run(&["run", "go", "--attach", "dot.png"]);
        let last = rig.last();
        let size =
            |(_, bytes): &(String, Vec<u8>)| image::load_from_memory(bytes).unwrap().to_rgb8().dimensions();
        assert_eq!(
            last.images.iter().map(size).collect::<Vec<_>>(),
            [(2, 2), (2000, 20), (3, 3)],
            "{wire:?}"
        );
        has(&last.results[0], &["3000x30", "2000x20"]);
    }
}

#[test]
fn an_image_is_stored_once_outlives_its_file_and_goes_with_its_session() {
    let rig = with_dot(steps([look("dot.png")]));
    rig.run(&["run", "go", "--session", "s", "--attach", "dot.png"]);
    std::fs::remove_file(rig.work.join("dot.png")).unwrap();
    rig.run(&["sessions", "fork", "s", "t"]);
    rig.run(&["sessions", "delete", "s"]);
    rig.run(&["run", "more", "--session", "t"]);
    assert_eq!(rig.last().images, [(); 2].map(|()| ("image/png".to_owned(), dot())));
    assert!(
        rig.stored_copies("IHDR").len() == 1 && rig.stored_copies(&BASE64_STANDARD.encode(dot())).is_empty()
    );

    std::fs::write(&rig.stored_copies("IHDR")[0], "IHDR").unwrap();
    rig.run(&["run", "more", "--session", "t"]);
    has(&rig.last().goal, &["missing or damaged"]);
    rig.run(&["sessions", "delete", "t"]);
    assert!(rig.stored_copies("IHDR").is_empty());
}

#[test]
fn only_the_newest_images_are_shown_and_each_once() {
    let rig = with_dot(steps([together((1..=22).chain([22]).map(|n| look(&format!("{n}.png"))))]));
    (1..=22).for_each(|n| rig.write(&format!("{n}.png"), picture(n, 1, ImageFormat::Png)));
    let results = rig.results();
    assert_eq!(
        (rig.last().images.len(), results.iter().rposition(|text| text.contains("no longer shown"))),
        (20, Some(1))
    );
    has(&results[22], &["shown above"]);
}

#[test]
fn text_is_attached_from_files_and_from_standard_input() {
    let rig = Rig::new(steps([]));
    rig.write(
        "notes.txt",
        [0xff, 0xfe]
            .into_iter()
            .chain(format!("héllo\r\n{KEY}").encode_utf16().flat_map(u16::to_le_bytes))
            .collect::<Vec<_>>(),
    );
    let out = rig.shell(r#"echo piped | "$0" run review --attach notes.txt --attach - --json"#).finish(0).out;
    has(&rig.last().goal, &["review", "name=\"notes.txt\">\nhéllo\n[secret hidden]\n", "\npiped\n"]);
    assert_eq!(events(&out, "prompt")[0]["attachments"], json!(["notes.txt", "standard input"]));
}

#[test]
fn what_cannot_be_attached_is_refused_before_anything_is_stored() {
    let rig = with_dot(steps([])).configured(json!({"model_vision": "no"}));
    rig.write("cut.png", &dot()[..45]);
    rig.write("data.bin", [0, 1, 2, 0, 255]);
    rig.write("long.txt", "x".repeat(5 << 20));
    let cases = [
        ("none", "cannot be read"),
        (".", "cannot be read"),
        ("cut.png", "is damaged"),
        ("data.bin", "neither text, a document nor"),
        ("long.txt", "4 MiB"),
        ("dot.png", "vision_model"),
    ];
    for (file, words) in cases {
        has(&rig.start(&["run", "go", "--attach", file]).finish(2).err, &[words]);
    }
    has(&rig.start(&["run", "--attach", "-"]).finish(2).err, &["read once"]);
    assert!(rig.listing(&["sessions", "list"]).is_empty());
}

#[test]
fn the_tool_says_why_it_cannot_load_an_image() {
    let places =
        ["../outside.png", "dott.png", "notes.txt", "data:image/png;base64,@@", "ftp://127.0.0.1/a.png"];
    let rig = with_dot(steps([together(places.map(look))]));
    rig.write("../outside.png", dot());
    rig.write("notes.txt", "words");
    let reasons =
        ["outside the workspace", "did you mean \"dot.png\"", "is not a PNG", "malformed", "only http"];
    rig.results().iter().zip(reasons).for_each(|(result, reason)| has(result, &[reason]));
    assert!(rig.last().images.is_empty());
}

#[test]
fn a_url_is_judged_at_every_redirect() {
    let (site, inner) = (Rig::new(steps([])), Rig::new(steps([])));
    [&site, &inner].iter().for_each(|server| server.serve("/dot", Answer::Http(200, vec![], dot())));
    site.serve("/moved", http(302, "").header("location", "/dot"));
    site.serve("/inward", http(307, "").header("location", format!("{}/dot", inner.origin())));
    site.serve("/loop", http(302, "").header("location", "/loop"));
    site.serve("/huge", Answer::Http(200, vec![], vec![0; 33 << 20]));
    let rig = Rig::new(steps([together(
        ["/moved", "/inward", "/loop", "/huge", "/none"]
            .map(|path| look(&format!("{}{path}", site.origin()))),
    )]));

    assert!(
        rig.results().iter().all(|result| result.contains("web.allow_hosts")) && site.visits().is_empty()
    );
    rig.configure(json!({"web": {"allow_hosts": [site.origin().trim_start_matches("http://")]}}));
    rig.run(&["run", "go"]);
    let reasons = ["2x2", "web.allow_hosts", "redirects more than", "larger than 32 MiB", "404"];
    rig.last().results.iter().zip(reasons).for_each(|(result, reason)| has(result, &[reason]));
    assert!(inner.visits().is_empty() && rig.last().images.len() == 1);
}

#[test]
fn a_model_without_vision_reads_a_description_that_is_made_once() {
    let rig = with_eyes(steps([look("dot.png"), exec("true")])).configured(json!({"vision_model": "eyes"}));
    let out = rig.run(&["run", "Is it round?", "--attach", "dot.png", "--session", "s", "--json"]).out;
    rig.run(&["run", "more", "--session", "s"]);
    has(&rig.last().goal, &["A black dot. (Is it round?)"]);
    has(&rig.last().results[0], &["A black dot. (What colour?)"]);
    let with_images: Vec<Request> =
        rig.requests().into_iter().filter(|request| !request.images.is_empty()).collect();
    assert!(
        with_images.len() == 2
            && with_images.iter().all(|request| request.model == "eyes" && request.key() == Some(KEY))
    );
    assert_eq!(events(&out, "image_described").len(), 2);
    assert!(
        !events(&out, "text_delta").iter().any(|delta| delta["text"].as_str().unwrap().contains("black"))
    );
}

#[test]
fn whether_a_model_can_see_is_set_asked_or_learnt() {
    let described = |rig: &Rig| {
        rig.run(&["run", "go", "--attach", "dot.png"]);
        assert_eq!(rig.last().goal.contains("A black dot"), rig.last().images.is_empty());
        rig.last().images.is_empty()
    };
    let rig = with_eyes(steps([])).configured(json!({"vision_model": "eyes", "model_vision": true}));
    assert!(!described(&rig));
    rig.configure_on(Wire::Gemini, json!({"vision_model": "eyes"}));
    assert!(!described(&rig));
    rig.configure_on(Wire::Gemini, json!({"vision_model": "eyes", "model_vision": "no"}));
    assert!(described(&rig));
    rig.configure(json!({"vision_model": "eyes"}));
    rig.serve(
        "/v1/models",
        http(200, json!({"data": [{"id": "m", "architecture": {"input_modalities": ["text", "image"]}}]})),
    );
    assert!(!described(&rig));

    let rig = with_eyes(|request| {
        if request.images.is_empty() { say("DONE") } else { refusal(500, "image input is not supported") }
    });
    rig.configure_on(Wire::Responses, json!({"vision_model": "eyes"}));
    assert!(described(&rig));
}

#[test]
fn an_unknown_model_with_vision_in_its_name_is_not_taken_for_blind() {
    let rig = with_dot(|request| {
        if request.model == "spare" { say("DONE") } else { refusal(404, "model 'x-vision' not found") }
    });
    rig.configure(json!({"model_name": "x-vision", "fallback_models": ["spare"]}));
    rig.run(&["run", "go", "--attach", "dot.png"]);
    assert_eq!(rig.last().images.len(), 1);
}

#[test]
fn the_vision_model_may_be_on_another_server_with_its_own_key() {
    let (rig, other) = (with_dot(steps([])), with_eyes(steps([])));
    let variables = [
        ("HAKASE_VISION_MODEL", "eyes"),
        ("HAKASE_VISION_BASE_URL", other.url()),
        ("HAKASE_VISION_API_KEY", "its-own-key-1"),
        ("HAKASE_VISION_PROVIDER", "anthropic"),
    ];
    for (count, wire, key) in [
        (2, Wire::Chat, None),
        (3, Wire::Chat, Some("its-own-key-1")),
        (4, Wire::Anthropic, Some("its-own-key-1")),
    ] {
        rig.run_with(&variables[..count], &["run", "go", "--attach", "dot.png"], 0);
        assert_eq!((other.last().wire, other.last().key()), (wire, key));
    }
}

#[test]
fn an_image_that_nobody_can_see_stops_a_prompt_but_not_a_tool() {
    let blind = |request: &Request| match request.step {
        _ if !request.images.is_empty() => refusal(404, "No endpoints found that support image input"),
        0 => look("dot.png"),
        _ => say("DONE"),
    };
    let rig = with_dot(blind);
    has(&rig.run(&["run", "go"]).err, &["dot.png was not seen", "vision_model"]);
    has(&rig.last().results[0], &["you have not seen dot.png"]);
    has(&rig.start(&["run", "go", "--attach", "dot.png", "--session", "s"]).finish(1).err, &["vision_model"]);

    rig.configure(json!({"vision_model": "eyes"}));
    rig.script(|request| if request.model == "eyes" { http(503, "down") } else { say("DONE") });
    has(&rig.start(&["resume", "s"]).finish(3).err, &["the vision model eyes failed"]);
    rig.script(|request| say(if request.model == "eyes" { "A dot." } else { "DONE" }));
    rig.run(&["resume", "s"]);
    has(&rig.last().goal, &["A dot."]);
}

#[test]
fn many_turns_with_one_large_image_add_only_what_is_new() {
    let (rig, mut noise) = (Rig::new(steps([])), fastrand::Rng::with_seed(1));
    let image = image::RgbImage::from_fn(400, 400, |_, _| [noise.u8(..), noise.u8(..), noise.u8(..)].into());
    image.save(rig.work.join("noise.png")).unwrap();
    let stored_after = |turns| {
        (0..turns).for_each(|_| drop(rig.run(&["run", "go", "--session", "s", "--attach", "noise.png"])));
        let files = ignore::WalkBuilder::new(&rig.home).standard_filters(false).build().flatten();
        files.map(|file| file.metadata().unwrap().len()).sum::<u64>()
    };
    let first = stored_after(1);
    assert!(first > 480_000 && stored_after(10) - first < 100_000);
}
