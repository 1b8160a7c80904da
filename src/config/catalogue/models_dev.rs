//! Reads the list that models.dev publishes.

use std::collections::HashMap;

use serde_json::Value;

use super::{Catalogue, ListedModel, SERVICES};
use crate::config::price::{Rates, Tariff, Tier};

impl Catalogue<Vec<ListedModel>> {
    /// Builds a catalogue from the priced models of the services that hakase knows. Returns `None` if there are
    /// none.
    pub fn from_models_dev(json: &[u8], source: String) -> Option<Self> {
        let providers: Value = serde_json::from_slice(json).ok()?;
        let mut services = HashMap::new();
        for service in SERVICES.iter().flat_map(|(_, services)| *services) {
            let models = providers[service]["models"].as_object().into_iter().flatten();
            services.insert(
                (*service).to_owned(),
                models.filter_map(|(name, model)| read(name, model)).collect(),
            );
        }
        let catalogue = Self { date: chrono::Utc::now().format("%F").to_string(), source, services };
        (catalogue.model_count() > 0).then_some(catalogue)
    }

    pub fn model_count(&self) -> usize {
        self.services.values().map(Vec::len).sum()
    }
}

fn read(name: &str, model: &Value) -> Option<ListedModel> {
    let cost = &model["cost"];
    let limit = &model["limit"];
    let base = rates(cost)?;
    let tier = |tier: &Value| {
        let above = tier["tier"]["size"].as_u64().filter(|_| tier["tier"]["type"] == "context")?;
        Some(Tier { above, rates: rates(tier)? })
    };
    let tiers = cost["tiers"].as_array().into_iter().flatten().filter_map(tier).collect();
    Some(ListedModel {
        names: vec![name.to_lowercase()],
        window: limit["input"].as_u64().or(limit["context"].as_u64()).filter(|&tokens| tokens > 0),
        tariffs: vec![Tariff { rates: base, tiers, ..Tariff::default() }],
    })
}

fn rates(cost: &Value) -> Option<Rates> {
    let rate = |name: &str| cost[name].as_f64().filter(|rate| *rate >= 0.0);
    Some(Rates {
        input: rate("input")?,
        output: rate("output")?,
        cached_input: rate("cache_read"),
        cache_write: rate("cache_write"),
    })
}
