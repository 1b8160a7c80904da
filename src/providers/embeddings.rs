//! Asks a server for the embeddings of texts, which are vectors that lie close together when the texts mean the same.

use serde_json::{Value, json};

use super::http::{Endpoint, Http};
use crate::config::{ModelConfig, Network, Server};
use crate::messages::Api;

#[derive(Clone)]
pub struct Embedder {
    model: ModelConfig,
    network: Network,
}

impl Embedder {
    pub fn new(model: &ModelConfig, network: &Network) -> Self {
        Self { model: model.clone(), network: network.clone() }
    }

    pub fn name(&self) -> &str {
        &self.model.name
    }

    /// Returns a vector of length 1 for each text. This blocks, and makes its request on a thread of its own, so it can be
    /// called from anywhere.
    pub fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, String> {
        let request = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.map_err(|error| error.to_string())?.block_on(self.request(texts))
        };
        let answer = std::thread::scope(|scope| scope.spawn(request).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        answer.map_err(|problem| format!("the embedding model {} failed: {problem}", self.name()))
    }

    async fn request(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, String> {
        let Server::Remote(remote) = &self.model.server else { return Err("it has no server".to_owned()) };
        let endpoint = Endpoint { http: &Http::new(&self.network), remote, api: self.model.api };
        let model = self.name().trim_start_matches("models/");
        let (url, body, [list, field]) = if self.model.api == Api::Gemini {
            let request =
                |text| json!({"model": format!("models/{model}"), "content": {"parts": [{"text": text}]}});
            let body = json!({"requests": texts.iter().map(request).collect::<Vec<_>>()});
            (endpoint.url(&format!("/models/{model}:batchEmbedContents")), body, ["embeddings", "values"])
        } else {
            // Ollama's address is often given without the version, which its own API does not have.
            let url = if remote.base_url.path() == "/" {
                endpoint.native_url("/v1/embeddings")
            } else {
                endpoint.url("/embeddings")
            };
            (url, json!({"model": self.name(), "input": texts}), ["data", "embedding"])
        };
        let answer = endpoint.request_json(url, Some(body)).await.map_err(|failure| failure.message)?;
        let mut items: Vec<&Value> = answer[list].as_array().into_iter().flatten().collect();
        items.sort_by_key(|item| item["index"].as_u64());
        let vectors: Vec<Vec<f32>> = items.iter().filter_map(|item| unit_vector(&item[field])).collect();
        if vectors.len() == texts.len() {
            Ok(vectors)
        } else {
            Err("its answer does not hold a vector for each text".to_owned())
        }
    }
}

fn unit_vector(numbers: &Value) -> Option<Vec<f32>> {
    let numbers: Vec<f64> = numbers.as_array()?.iter().map(Value::as_f64).collect::<Option<_>>()?;
    let length = numbers.iter().map(|number| number * number).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
    (!numbers.is_empty()).then(|| numbers.iter().map(|number| (number / length) as f32).collect())
}
