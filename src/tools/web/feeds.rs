//! Compares a feed with the copy that was last seen, so that a model reads only what is new.
//!
//! A copy counts as seen only once the work that read it has succeeded: an earlier turn of this session, or an earlier
//! run of the same job. So the news of a run that failed is shown again.

use futures_util::future::join_all;
use reqwest::Url;

use super::{FetchUrl, untrusted};
use crate::citations::urls;
use crate::journal::{self, Guard, Journal, Selection};
use crate::messages::text::{count, is_in};
use crate::messages::{
    AgentId, Entry, MessageKind, Outcome, Seq, SessionId, Timestamp, Toolset, TurnConfig, Visit, VisitResult,
};
use crate::tools::{PermissionDecision, Tool, ToolServices, permission};
use crate::web::extract::feed::Listing;

/// This ends the summary of a call that has asked for all of a feed's items.
pub const IN_FULL: &str = " in full";
/// How many of a job's runs are looked through for one that has succeeded.
const MAX_RUNS: u32 = 100;
/// Besides fetching, a run may have used these tools and still depend on nothing but its feeds.
const TOOLS_WITHOUT_SOURCES: &str = "load_markdown_skill delegate_task read_output task";

/// A prompt with any of these words may want a digest on a day without news, so only a model can judge its runs.
const WANTS_EVERY_RUN: [&str; 5] = ["always", "even if", "even when", "regardless", "either way"];

/// What a session has read in the turns that it completed.
#[derive(Default)]
struct Reading {
    prompt: String,
    pages: Vec<(Visit, Timestamp)>,
    /// Whether it has depended on more than the new items of feeds and on web pages.
    has_other_sources: bool,
}

impl Reading {
    fn of(journal: &Journal, session: &SessionId) -> journal::Result<Self> {
        let mut reading = Self::default();
        let mut of_turn = Vec::new();
        let kinds = ["message", "visited", "call_started", "ended"];
        journal.scan(session, Selection::Kinds(&kinds, Seq::START), |record| match record.entry {
            Entry::Message { kind: MessageKind::Prompt, text, .. } if reading.prompt.is_empty() => {
                reading.prompt = text
            }
            Entry::Visited(visit) if visit.earlier.is_none() => of_turn.push((visit, record.at)),
            Entry::CallStarted { tool, summary, .. } if tool == FetchUrl::NAME => {
                reading.has_other_sources |= summary.ends_with(IN_FULL)
            }
            Entry::CallStarted { tool, .. } => {
                reading.has_other_sources |= !is_in(TOOLS_WITHOUT_SOURCES, &tool)
            }
            Entry::Ended(Outcome::Completed { .. }) if record.agent.is_orchestrator() => {
                reading.pages.append(&mut of_turn)
            }
            _ => {}
        })?;
        Ok(reading)
    }

    /// Returns the reading of the last successful run of this session's job, unless the job's prompt has changed since.
    fn of_previous_run(
        journal: &Journal,
        session: &SessionId,
        prompt: &str,
    ) -> journal::Result<Option<Self>> {
        let runs = journal.read_schedule(|schedule| match schedule.run_of_session(session)? {
            Some(run) => schedule.runs(&run.job, MAX_RUNS),
            None => Ok(Vec::new()),
        })?;
        let previous =
            runs.into_iter().rev().filter(|run| run.status.is_success()).find_map(|run| run.session);
        Ok(previous
            .map(|previous| Self::of(journal, &previous))
            .transpose()?
            .filter(|reading| reading.prompt == prompt))
    }

    /// Returns the latest text of a page, and when it was read.
    fn copy_of(&self, journal: &Journal, url: &str) -> Option<(String, Timestamp)> {
        self.pages.iter().rev().filter(|(visit, _)| visit.url == url).find_map(|(visit, at)| {
            match &visit.found {
                VisitResult::Page(digest) => Some((String::from_utf8(journal.blob(digest)?).ok()?, *at)),
                _ => None,
            }
        })
    }
}

/// Returns what a model is shown of a feed that was seen before. Returns `None` for any other page, and if the news
/// does not fit in `room` characters.
pub fn comparison(
    services: &ToolServices,
    url: &str,
    text: &str,
    room: usize,
) -> journal::Result<Option<String>> {
    let Some(feed) = Listing::of(text) else { return Ok(None) };
    let url = services.secrets.hide(url);
    let copy = services.log.query(|journal, session| {
        let own = Reading::of(journal, session)?;
        let previous = Reading::of_previous_run(journal, session, &own.prompt)?;
        Ok(own.copy_of(journal, &url).or_else(|| previous?.copy_of(journal, &url)))
    })?;
    let Some((earlier, at)) = copy else { return Ok(None) };
    let comparison = Listing::of(&earlier).map(|earlier| describe(&feed, feed.news_since(&earlier), at));
    Ok(comparison.filter(|text| text.chars().count() <= room))
}

fn describe(feed: &Listing, news: Option<String>, seen: Timestamp) -> String {
    let seen = seen.local();
    let rest = format!("[all=true lists its {}]", count(feed.item_count(), "item"));
    match news {
        Some(news) => format!(
            "Only these items are new or have changed since you read this feed on {seen}:\n{}\n{rest}",
            untrusted(&news)
        ),
        None => format!("No item is new or has changed since you read this feed on {seen}.\n{rest}"),
    }
}

/// Records the page that a job's watch has fetched as read, so that the run can cite it. Returns whether the run is for a
/// watch or an item, and so has its news already.
pub fn record_watched_page(services: &ToolServices) -> journal::Result<bool> {
    let (run, job, text) = services.log.query(|journal, session| {
        journal.read_schedule(|schedule| {
            let run = schedule.run_of_session(session)?;
            let job = run.as_ref().map(|run| schedule.job(&run.job)).transpose()?.flatten();
            Ok((run, job, schedule.watched_for(session)?))
        })
    })?;
    let watch = job.and_then(|job| job.watch);
    if let Some((address, text)) = watch.as_ref().and_then(|watch| watch.address()).zip(text) {
        let found = VisitResult::Page(services.store_page(&text)?);
        services.log.append(&AgentId::orchestrator(), services.visit_entry(address, address, found))?;
    }
    Ok(watch.is_some() || run.is_some_and(|run| run.item.is_some()))
}

/// Fetches the feeds of a job that has so far read only the feeds which its prompt names, and their items. It is called
/// before the run's first model call, and returns whether that is needless.
///
/// If no feed has changed, the run is stored as complete and silent. Otherwise the model is given the news at once. If a
/// feed cannot be read, nothing is stored, and the model meets that failure itself.
pub async fn check_feeds_of_job(services: &ToolServices) -> journal::Result<bool> {
    let config = &services.library.turn_config;
    let may_fetch = matches!(permission::judge(&config.rules, FetchUrl::NAME, None), PermissionDecision::Run);
    let feeds = services.log.query(known_feeds)?;
    if !may_fetch || !config.toolsets.contains(&Toolset::Web) || feeds.is_empty() {
        return Ok(false);
    }
    let pages = join_all(feeds.iter().map(|feed| services.read_page(feed.url.clone()))).await;
    let mut entries = Vec::new();
    let mut notice = "Your feeds have just been fetched for you, so do not fetch them again.".to_owned();
    let mut has_news = false;
    for (known, page) in feeds.iter().zip(pages) {
        let Ok(page) = page else { return Ok(false) };
        let Some((feed, earlier)) = Listing::of(&page.text).zip(Listing::of(&known.text)) else {
            return Ok(false);
        };
        let news = feed.news_since(&earlier);
        has_news |= news.is_some();
        notice += &format!("\n\nSource: {}\n{}", known.url, describe(&feed, news, known.seen));
        let found = VisitResult::Page(services.store_page(&page.text)?);
        entries.push(services.visit_entry(known.url.as_str(), page.final_url.as_str(), found));
    }
    if notice.chars().count() > TurnConfig::result_chars(config.context_tokens) {
        return Ok(false);
    }
    let text = "[SILENT] No feed has changed, so no model was called.".to_owned();
    entries.push(match has_news {
        true => Entry::message(MessageKind::Notice, notice),
        false => Entry::Ended(Outcome::Completed { text, caveats: Vec::new(), audit: Default::default() }),
    });
    let entries: Vec<_> = entries.into_iter().map(|entry| (AgentId::orchestrator(), entry)).collect();
    services.log.append_all(Guard::None, &entries)?;
    Ok(!has_news)
}

/// A feed as the previous run saw it.
struct KnownFeed {
    url: Url,
    text: String,
    seen: Timestamp,
}

/// Returns the feeds that the job's prompt names. Returns none if the previous run had any other source.
fn known_feeds(journal: &Journal, session: &SessionId) -> journal::Result<Vec<KnownFeed>> {
    let prompt = Reading::of(journal, session)?.prompt;
    let previous = Reading::of_previous_run(journal, session, &prompt)?;
    let words = format!(" {} ", prompt.to_lowercase().replace(|c: char| !c.is_alphanumeric(), " "));
    let wants_every_run = WANTS_EVERY_RUN.iter().any(|sign| words.contains(&format!(" {sign} ")));
    let Some(previous) = previous.filter(|previous| !previous.has_other_sources && !wants_every_run) else {
        return Ok(Vec::new());
    };
    let known = |url: &str| {
        let url = Url::parse(url).ok()?;
        let (text, seen) =
            previous.copy_of(journal, url.as_str()).filter(|(text, _)| Listing::of(text).is_some())?;
        Some(KnownFeed { url, text, seen })
    };
    let feeds: Vec<KnownFeed> = urls(&prompt).map(known).collect::<Option<_>>().unwrap_or_default();
    let is_feed_or_item = |url: &str| {
        let has_item = |feed: &KnownFeed| {
            Listing::of(&feed.text).is_some_and(|feed| feed.links().any(|link| link == url))
        };
        feeds.iter().any(|feed| feed.url.as_str() == url || has_item(feed))
    };
    let has_only_feeds = previous.pages.iter().all(|(visit, _)| is_feed_or_item(&visit.url));
    // The model may want to try again what has failed to load.
    let has_failed = previous.pages.iter().any(|(visit, _)| matches!(visit.found, VisitResult::Nothing(_)));
    Ok(if has_only_feeds && !has_failed { feeds } else { Vec::new() })
}
