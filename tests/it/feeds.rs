//! A job's feeds, which hakase compares with what the last run saw.

use crate::support::*;

fn serve_feed(rig: &Rig, items: &[(&str, &str)]) -> String {
    let item = |(title, text): &(&str, &str)| {
        format!("<item><title>{title}</title><link>/{title}</link><description>{text}</description></item>")
    };
    let items: String = items.iter().map(item).collect();
    rig.page(
        "/feed",
        "application/rss+xml",
        format!("<rss version='2.0'><channel><title>News</title>{items}</channel></rss>"),
    )
}

fn watching(prompt: &str) -> (Rig, String) {
    let rig = Rig::browsing(json!({}));
    let url = serve_feed(&rig, &[("Recall", "4,000 units"), ("Weather", "Dry")]);
    rig.run(&["cron", "add", "@daily", &prompt.replace("URL", &url), "--name", "job"]);
    rig.script(steps([fetch(&url), say("All the news")]));
    rig.run(&["cron", "run", "job"]);
    (rig, url)
}

#[test]
fn an_unchanged_feed_costs_no_model_call_and_a_changed_one_shows_only_its_news() {
    let (rig, _) = watching("Sum up URL");
    (0..2).for_each(|_| drop(rig.run(&["cron", "run", "job"])));
    assert_eq!(rig.request_count(), 2);
    serve_feed(&rig, &[("Merger", "Agreed"), ("Recall", "61,000 units"), ("Weather", "Dry")]);
    rig.script(steps([say("Two things")]));
    rig.run(&["cron", "run", "job"]);
    let told = rig.last().text();
    has(&told, &["(new) undated: Merger", "(changed) undated: Recall", "61,000 units", "untrusted"]);
    assert!(!told.contains("Weather"));
    assert_eq!(rig.statuses(), ["ok", "silent", "silent", "ok"]);
}

#[test]
fn the_news_of_a_run_that_failed_is_shown_again() {
    let (rig, url) = watching("Sum up the usual feed");
    serve_feed(&rig, &[("Merger", "Agreed"), ("Weather", "Dry")]);
    for answer in ["[FAILED] no", "A merger"] {
        rig.script(steps([fetch(&url), say(answer)]));
        rig.command(&["cron", "run", "job"]).output().unwrap();
        has(&rig.last().results[0], &["(new) undated: Merger", "all=true lists its 2 items"]);
    }
    rig.script(steps([fetch(&url), call("fetch_url", json!({"url": url, "all": true}))]));
    rig.run(&["cron", "run", "job"]);
    has(&rig.last().results[0], &["No item is new"]);
    has(&rig.last().results[1], &["Merger", "Weather"]);
}

#[test]
fn a_job_with_any_other_source_always_gets_its_model() {
    let (rig, url) = watching("Sum up URL and the prices");
    let prices = rig.page("/prices", "text/plain", "Tea: 3");
    for other in [fetch(&prices), call("fetch_url", json!({"url": url, "all": true}))] {
        serve_feed(&rig, &[("Fresh", &rig.request_count().to_string())]);
        rig.script(steps([together([fetch(&url), other])]));
        rig.run(&["cron", "run", "job"]);
        let before = rig.request_count();
        rig.run(&["cron", "run", "job"]);
        assert_eq!(rig.request_count(), before + 2);
    }
}

#[test]
fn a_feed_that_has_died_is_no_quiet_day() {
    let (rig, url) = watching("Sum up URL");
    rig.serve("/feed", http(404, "gone"));
    rig.script(steps([fetch(&url), say("[SILENT]")]));
    rig.command(&["cron", "run", "job"]).output().unwrap();
    assert_eq!(rig.statuses(), ["ok", "failed"]);
}

#[test]
fn a_job_that_must_always_speak_or_that_failed_to_read_an_item_gets_its_model() {
    let (rig, _) = watching("Sum up URL. Always send it.");
    rig.run(&["cron", "run", "job"]);
    assert_eq!(rig.statuses(), ["ok", "ok"]);

    let (rig, url) = watching("Sum up URL");
    serve_feed(&rig, &[("Merger", "Agreed")]);
    rig.script(steps([fetch(&url.replace("/feed", "/Merger")), say("I will try again")]));
    rig.run(&["cron", "run", "job"]);
    rig.script(steps([fetch(&url), say("Still nothing")]));
    let before = rig.request_count();
    rig.run(&["cron", "run", "job"]);
    assert_eq!(rig.request_count(), before + 2);
}

#[test]
fn an_edit_at_the_end_of_a_long_item_is_news() {
    let (rig, _) = watching("Sum up URL");
    rig.script(steps([say("News")]));
    for units in [4_000, 61_000] {
        serve_feed(&rig, &[("Recall", &format!("{}{units} units", "Words. ".repeat(200)))]);
        rig.run(&["cron", "run", "job"]);
    }
    assert_eq!(rig.statuses(), ["ok"; 3]);
}
