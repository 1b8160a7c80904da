//! What a model's tokens cost.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::error::ConfigError;
use super::settings::{Settings, Value};
use crate::messages::Usage;
use crate::messages::text::did_you_mean;

const RATE_FIELDS: [&str; 4] = ["input", "output", "cached_input", "cache_write"];
const EXPECTED_FORM: &str =
    "must be {\"input\": 3, \"output\": 15}, in dollars for a million tokens, or \"reported\"";
/// A tier whose input costs at least this many times the base rate is worth a compaction to stay below.
const STEEP_RISE: f64 = 1.5;

/// How the cost of a model's calls is determined.
#[derive(Clone, Debug, PartialEq)]
pub enum Price {
    /// The rates are known. Of the tariffs that apply at the time of a call, the last wins.
    Listed(Vec<Tariff>),
    /// The server says what each call has cost.
    Reported,
    /// The model runs on this machine, or a subscription pays for it.
    Free,
}

/// A model's rates from some date on, or during some hours of each day.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tariff {
    #[serde(flatten)]
    pub rates: Rates,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tiers: Vec<Tier>,
    /// The first day on which the tariff applies, in UTC, such as `2027-01-31`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The times of day between which the tariff applies, in UTC, such as `16:30`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hours: Option<[String; 2]>,
}

/// The rates for all tokens of a request whose input is above some size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tier {
    pub above: u64,
    #[serde(flatten)]
    pub rates: Rates,
}

/// The prices of each kind of token, in dollars for a million.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub input: f64,
    pub output: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cached_input: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<f64>,
}

impl Price {
    /// Returns the cost in dollars of a call that is made now, or `None` if only the server can tell.
    pub fn cost_of(&self, usage: &Usage) -> Option<f64> {
        match self {
            Self::Free => Some(0.0),
            Self::Listed(_) | Self::Reported => Some(self.tariff_at(Utc::now())?.cost(usage)),
        }
    }

    /// Returns the rates of a short request that is made now.
    pub fn rates(&self) -> Option<Rates> {
        self.tariff_at(Utc::now()).map(|tariff| tariff.rates)
    }

    /// Returns the number of input tokens above which a request costs much more.
    pub fn steep_tier(&self) -> Option<u64> {
        let Tariff { rates, tiers, .. } = self.tariff_at(Utc::now())?;
        let steep = tiers
            .iter()
            .filter(|tier| tier.rates.input >= rates.input * STEEP_RISE && tier.rates.input > 0.0);
        steep.map(|tier| tier.above).min()
    }

    fn tariff_at(&self, time: DateTime<Utc>) -> Option<&Tariff> {
        let Self::Listed(tariffs) = self else { return None };
        tariffs.iter().rfind(|tariff| tariff.applies_at(time))
    }

    /// Returns the model's price from `prices`, in the last layer that names the model.
    pub(super) fn configured(settings: &Settings, model: &str) -> Result<Option<Self>, ConfigError> {
        for setting in settings.layers("prices").iter().rev() {
            let Value::Object(prices) = &setting.value else { continue };
            if let Some((name, price)) = prices.iter().find(|(name, _)| name.eq_ignore_ascii_case(model)) {
                let error = |problem| ConfigError(format!("{}: \"prices.{name}\" {problem}", setting.origin));
                return Self::read(price).map(Some).map_err(error);
            }
        }
        Ok(None)
    }

    fn read(price: &Json) -> Result<Self, String> {
        if price.as_str().is_some_and(|word| word.eq_ignore_ascii_case("reported")) {
            return Ok(Self::Reported);
        }
        let (rates, tiers) = Rates::read(price, "tiers")?;
        let bad_tier = || {
            "has \"tiers\" that are not like [{\"above\": 200000, \"input\": 6, \"output\": 30}]".to_owned()
        };
        let read_tier = |tier: &Json| {
            let (rates, above) = Rates::read(tier, "above").map_err(|_| bad_tier())?;
            Ok(Tier { above: above.and_then(Json::as_u64).ok_or_else(bad_tier)?, rates })
        };
        let tiers = match tiers {
            Some(tiers) => {
                tiers.as_array().ok_or_else(bad_tier)?.iter().map(read_tier).collect::<Result<_, String>>()?
            }
            None => Vec::new(),
        };
        Ok(Self::Listed(vec![Tariff { rates, tiers, ..Tariff::default() }]))
    }
}

impl Tariff {
    fn applies_at(&self, time: DateTime<Utc>) -> bool {
        let day = time.format("%F").to_string();
        let clock = time.format("%R").to_string();
        let is_within = |[start, end]: &[String; 2]| match start <= end {
            true => *start <= clock && clock < *end,
            false => *start <= clock || clock < *end,
        };
        self.from.as_ref().is_none_or(|from| *from <= day) && self.hours.as_ref().is_none_or(is_within)
    }

    fn cost(&self, usage: &Usage) -> f64 {
        let tier =
            self.tiers.iter().filter(|tier| usage.input_tokens > tier.above).max_by_key(|tier| tier.above);
        let Rates { input, output, cached_input, cache_write } = tier.map_or(self.rates, |tier| tier.rates);
        let uncached =
            usage.input_tokens.saturating_sub(usage.cached_tokens).saturating_sub(usage.cache_write_tokens);
        // A missing rate is guessed high: no discount for reading the cache, and Anthropic's surcharge for writing it.
        let parts = [
            (uncached, input),
            (usage.cached_tokens, cached_input.unwrap_or(input)),
            (usage.cache_write_tokens, cache_write.unwrap_or(input * 1.25)),
            (usage.output_tokens, output),
        ];
        parts.iter().map(|(tokens, rate)| *tokens as f64 * rate).sum::<f64>() / 1e6
    }
}

impl Rates {
    /// Reads rates as a user writes them. The object may have one further field, whose value is returned too.
    fn read<'a>(object: &'a Json, further: &str) -> Result<(Self, Option<&'a Json>), String> {
        let mut rates = [None; RATE_FIELDS.len()];
        let mut rest = None;
        for (name, rate) in object.as_object().ok_or(EXPECTED_FORM)? {
            if name.eq_ignore_ascii_case(further) {
                rest = Some(rate);
                continue;
            }
            let unknown = || format!("has no field \"{name}\"{}", did_you_mean(name, RATE_FIELDS));
            let at =
                RATE_FIELDS.iter().position(|field| field.eq_ignore_ascii_case(name)).ok_or_else(unknown)?;
            let rate = rate.as_f64().or_else(|| rate.as_str()?.trim_start_matches('$').parse().ok());
            rates[at] = Some(rate.filter(|rate| rate.is_finite() && *rate >= 0.0).ok_or(EXPECTED_FORM)?);
        }
        let [Some(input), Some(output), cached_input, cache_write] = rates else {
            return Err(EXPECTED_FORM.to_owned());
        };
        Ok((Self { input, output, cached_input, cache_write }, rest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_tariff_whose_date_and_hours_have_come_applies() {
        let tariffs = r#"[{"input": 1, "output": 0}, {"input": 2, "output": 0, "from": "2027-01-01"},
                          {"input": 3, "output": 0, "hours": ["23:30", "01:00"]}]"#;
        let price = Price::Listed(serde_json::from_str(tariffs).unwrap());
        let rate = |time: &str| price.tariff_at(format!("{time}:00Z").parse().unwrap()).unwrap().rates.input;
        let times = ["2026-12-31T23:29", "2026-12-31T23:30", "2027-01-01T00:59", "2027-01-01T01:00"];
        assert_eq!(times.map(rate), [1.0, 3.0, 3.0, 2.0]);
    }
}
