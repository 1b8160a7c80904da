//! `hakase models`: lists the server's models, or refreshes the catalogue of windows and prices.

use std::process::ExitCode;
use std::time::Duration;

use reqwest::Url;
use serde::Serialize;

use super::{Context, Error, Result};
use crate::config::{Catalogue, Home, ModelConfig, Rates};
use crate::messages::text::count;
use crate::providers::{Model, ModelInfo, find_model};
use crate::sandbox::write_privately;
use crate::ui::{self, Tone};
use crate::web::{Clients, read_body, root_cause};

const CATALOGUE_URL: &str = "https://models.dev/api.json";
const MAX_CATALOGUE_BYTES: usize = 64 << 20;
const REFRESH_TIME_LIMIT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Models {
    /// Show only the names that hold this text
    filter: Option<String>,
    /// Fetch today's prices and windows from models.dev, or from a copy of its list at this address
    #[arg(long, value_name = "URL", num_args = 0..=1, default_missing_value = CATALOGUE_URL, conflicts_with_all = ["filter", "json"])]
    refresh: Option<Url>,
    /// Print one JSON array
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    info: ModelInfo,
    price: Option<Rates>,
}

impl Models {
    pub async fn execute(self, context: &Context) -> Result {
        if let Some(url) = self.refresh {
            return refresh(context, url).await;
        }
        let connection = context.connection(&context.current_folder()?)?;
        let model = Model::standalone(&connection, &context.home);
        let mut server_models =
            model.list_models().await.map_err(|failure| Error::Failed(failure.message))?;
        let in_use = find_model(&server_models, model.name()).map(|info| info.id.clone());
        let filter = self.filter.unwrap_or_default().to_lowercase();
        server_models.retain(|info| info.id.to_lowercase().contains(&filter));
        server_models.sort_by(|a, b| a.id.cmp(&b.id));
        let names: Vec<&str> = server_models.iter().map(|info| info.id.as_str()).collect();
        let configs = context.models_on_server(&context.current_folder()?, &names)?;
        let row = |(info, config): (ModelInfo, ModelConfig)| Row {
            info: ModelInfo { context_tokens: info.context_tokens.or(config.listed_window), ..info },
            price: config.price.and_then(|price| price.rates()),
        };
        let rows: Vec<Row> = server_models.into_iter().zip(configs).map(row).collect();
        if self.json {
            ui::print_json(&rows)?;
        } else if rows.is_empty() {
            context.note(if filter.is_empty() {
                "the server offers no models"
            } else {
                "no name holds that text"
            });
        } else {
            let rows = rows.into_iter().map(|row| cells(row, in_use.as_deref())).collect();
            ui::print(&ui::table(context.palette(), ["MODEL", "WINDOW", "IMAGES", "$ IN/OUT", ""], rows))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn cells(Row { info, price }: Row, in_use: Option<&str>) -> [(Tone, String); 5] {
    let is_in_use = in_use == Some(&info.id);
    [
        (if is_in_use { Tone::Name } else { Tone::Plain }, info.id),
        (Tone::Plain, info.context_tokens.map_or("-".to_owned(), |tokens| tokens.to_string())),
        (Tone::Plain, info.vision.map_or("-", |sees| if sees { "yes" } else { "no" }).to_owned()),
        (Tone::Plain, price.map_or("-".to_owned(), |rates| format!("{}/{}", rates.input, rates.output))),
        (Tone::Quiet, if is_in_use { "in use" } else { "" }.to_owned()),
    ]
}

/// Downloads the catalogue, and stores it in home. If that fails, the earlier catalogue stays in use.
async fn refresh(context: &Context, url: Url) -> Result {
    context.require_user("models --refresh")?;
    let source = url.host_str().unwrap_or_default().to_owned();
    let failed = |cause: String| {
        Error::Failed(format!("the prices at {source} {cause}; those that hakase had stay in use"))
    };
    let client = Clients::following_redirects(&context.mcp_config(&context.current_folder()?)?.network)
        .for_url(&url)
        .map_err(Error::Failed)?;
    let fetch = async {
        let response = client.get(url).timeout(REFRESH_TIME_LIMIT).send().await?.error_for_status()?;
        read_body(response, MAX_CATALOGUE_BYTES).await
    };
    let body = fetch
        .await
        .map_err(|error| failed(format!("cannot be fetched: {}", root_cause(&error.without_url()))))?;
    if body.len() > MAX_CATALOGUE_BYTES {
        return Err(failed(format!("are over {} MiB", MAX_CATALOGUE_BYTES >> 20)));
    }
    let catalogue = Catalogue::from_models_dev(&body, source.clone())
        .ok_or_else(|| failed("are not in the form of models.dev's api.json".to_owned()))?;
    let file = context.home.catalogue();
    Home::create_private(context.home.path())?;
    write_privately(&file, &serde_json::to_vec(&catalogue).map_err(std::io::Error::other)?)?;
    ui::print(&format!(
        "Saved the prices and windows of {} in {}.",
        count(catalogue.model_count(), "model"),
        file.display()
    ))?;
    Ok(ExitCode::SUCCESS)
}
