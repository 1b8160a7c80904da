//! Gives a request its images: the pixels for a model that can see, and otherwise words from `vision_model`.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::model_call::{AuxiliaryCall, Reporter};
use crate::agent::{Snapshot, describing};
use crate::journal::Guard;
use crate::messages::{Description, Entry, Image, Turn};
use crate::providers::{Conversation, Failure, ImageInput, Model};

/// The newest images are shown, up to what every provider takes in one request.
const MAX_IMAGES: usize = 20;
const MAX_BASE64_BYTES: usize = 18_000_000;

pub async fn gather(
    reporter: &Reporter<'_>,
    model: &Model,
    snapshot: &Snapshot,
) -> Result<HashMap<Image, ImageInput>, Failure> {
    let (mut sights, mut room) = (HashMap::new(), MAX_BASE64_BYTES);
    for image in snapshot.turns.iter().rev().flat_map(|turn| turn.images().rev()) {
        if sights.contains_key(image) {
            continue;
        }
        let known =
            snapshot.descriptions.get(image).map(|description| ImageInput::Words(description.words(image)));
        let left_out = ImageInput::Words(format!("[{} is no longer shown, to save room.]", image.name));
        // A user who names a vision model for an unknown server expects it to be used.
        let can_see = model.can_see(reporter.session.models.vision.is_none()).await;
        let sight = match known {
            known if sights.len() >= MAX_IMAGES => known.unwrap_or(left_out),
            known if can_see => match load(reporter, image) {
                ImageInput::Base64(pixels) if pixels.len() > room => known.unwrap_or(left_out),
                sight => sight,
            },
            Some(words) => words,
            None => describe(reporter, model, image, is_just_attached(image, snapshot)).await?,
        };
        if let ImageInput::Base64(pixels) = &sight {
            room -= pixels.len();
        }
        sights.insert(image.clone(), sight);
    }
    Ok(sights)
}

fn load(reporter: &Reporter, image: &Image) -> ImageInput {
    match reporter.session.log.journal().blob(&image.digest) {
        Some(bytes) => ImageInput::Base64(BASE64_STANDARD.encode(bytes)),
        None => ImageInput::Words(format!(
            "[{} cannot be shown: its stored copy is missing or damaged.]",
            image.name
        )),
    }
}

fn is_just_attached(image: &Image, snapshot: &Snapshot) -> bool {
    matches!(snapshot.turns.last().map(Arc::as_ref), Some(Turn::User(content)) if content.images.contains(image))
}

/// The run stops if the user has just asked about this image. Otherwise the model is told, and goes on without it.
async fn describe(
    reporter: &Reporter<'_>,
    blind: &Model,
    image: &Image,
    is_essential: bool,
) -> Result<ImageInput, Failure> {
    let Reporter { session, agent, .. } = reporter;
    let described = match (&session.models.vision, load(reporter, image)) {
        (_, missing @ ImageInput::Words(_)) => return Ok(missing),
        (None, _) => Err(Failure::permanent(format!(
            "{} cannot be shown images. Set \"vision_model\" to a model that can",
            blind.name()
        ))),
        (Some(model), pixels) => {
            let (system, request) = describing(image);
            let mut conversation = Conversation::single(system, request);
            conversation.sights.insert(image.clone(), pixels);
            let failed =
                |failure: Failure| failure.within(&format!("the vision model {} failed", model.name()));
            model.complete(&AuxiliaryCall { reporter, conversation }).await.map_err(failed)
        }
    };
    let (description, warning, usage) = match described {
        Ok(reply) => {
            let text = session.services.secrets.hide(&reply.text).into_owned();
            (Description::By { model: reply.model, text }, None, reply.usage)
        }
        Err(failure) if is_essential => return Err(failure),
        Err(failure) => {
            let warning = Entry::Warned(format!("{} was not seen: {failure}", image.name));
            (Description::Failed { reason: failure.message }, Some(warning), None)
        }
    };
    let words = ImageInput::Words(description.words(image));
    let entries = [Entry::Described { image: image.clone(), description, usage }].into_iter().chain(warning);
    let entries: Vec<_> = entries.map(|entry| ((*agent).clone(), entry)).collect();
    session.log.append_all(Guard::None, &entries).map_err(|error| Failure::permanent(error.to_string()))?;
    Ok(words)
}
