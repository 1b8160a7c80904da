//! `hakase models`.

use std::process::ExitCode;

use super::{Context, Error, Result};
use crate::providers::{Model, Offer, find_offer};
use crate::ui::{self, Tone};

#[derive(clap::Args)]
pub struct Models {
    /// Show only the names that hold this text
    filter: Option<String>,
    /// Print one JSON array
    #[arg(long)]
    json: bool,
}

impl Models {
    pub async fn execute(self, context: &Context) -> Result {
        let model = Model::alone(&context.connection(&context.current_folder()?)?, &context.home);
        let mut offers = model.offers().await.map_err(|failure| Error::Failed(failure.message))?;
        let in_use = find_offer(&offers, model.name()).map(|offer| offer.id.clone());
        let filter = self.filter.unwrap_or_default().to_lowercase();
        offers.retain(|offer| offer.id.to_lowercase().contains(&filter));
        offers.sort_by(|a, b| a.id.cmp(&b.id));
        if self.json {
            ui::print_json(&offers)?;
        } else if offers.is_empty() {
            context.note(if filter.is_empty() {
                "the server offers no models"
            } else {
                "no name holds that text"
            });
        } else {
            let row = |Offer { id, context_tokens, vision, .. }: Offer| {
                let is_in_use = in_use.as_ref() == Some(&id);
                [
                    (if is_in_use { Tone::Name } else { Tone::Plain }, id),
                    (Tone::Plain, context_tokens.map_or("-".to_owned(), |tokens| tokens.to_string())),
                    (Tone::Plain, vision.map_or("-", |sees| if sees { "yes" } else { "no" }).to_owned()),
                    (Tone::Quiet, if is_in_use { "in use" } else { "" }.to_owned()),
                ]
            };
            let rows = offers.into_iter().map(row).collect();
            ui::print(&ui::table(context.palette(), ["MODEL", "WINDOW", "IMAGES", ""], rows))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
