//! Supplies the images of a request. A model that accepts images gets their data, and any other gets descriptions
//! from `vision_model`.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::model_call::{AuxiliaryCall, Reporter};
use crate::agent::{RequestSnapshot, image_description_request};
use crate::journal::Guard;
use crate::messages::{Description, Entry, Image, Turn};
use crate::providers::{Conversation, Failure, ImageInput, Model};

/// The newest images are shown, up to what every provider takes in one request.
const MAX_IMAGES: usize = 20;
const MAX_BASE64_BYTES: usize = 18_000_000;

/// Returns what the model is given for each image in the conversation.
pub async fn gather(
    reporter: &Reporter<'_>,
    model: &Model,
    snapshot: &RequestSnapshot,
) -> Result<HashMap<Image, ImageInput>, Failure> {
    let mut inputs = HashMap::new();
    let mut bytes_left = MAX_BASE64_BYTES;
    for image in snapshot.turns.iter().rev().flat_map(|turn| turn.images().rev()) {
        if inputs.contains_key(image) {
            continue;
        }
        let known = snapshot
            .descriptions
            .get(image)
            .map(|description| ImageInput::Description(description.for_model(image)));
        let left_out = ImageInput::Description(format!("[{} is no longer shown, to save room.]", image.name));
        // A user who names a vision model for an unknown server expects it to be used.
        let accepts_images = model.accepts_images(reporter.session.models.vision.is_none()).await;
        let input = match known {
            known if inputs.len() >= MAX_IMAGES => known.unwrap_or(left_out),
            known if accepts_images => match load(reporter, image) {
                ImageInput::Base64(data) if data.len() > bytes_left => known.unwrap_or(left_out),
                input => input,
            },
            Some(description_input) => description_input,
            None if image.is_optional => {
                ImageInput::Description(format!("[{} is not shown to you.]", image.name))
            }
            None => describe(reporter, model, image, is_just_attached(image, snapshot)).await?,
        };
        if let ImageInput::Base64(data) = &input {
            bytes_left -= data.len();
        }
        inputs.insert(image.clone(), input);
    }
    Ok(inputs)
}

fn load(reporter: &Reporter, image: &Image) -> ImageInput {
    match reporter.session.log.journal().blob(&image.digest) {
        Some(bytes) => ImageInput::Base64(BASE64_STANDARD.encode(bytes)),
        None => ImageInput::Description(format!(
            "[{} cannot be shown: its stored copy is missing or damaged.]",
            image.name
        )),
    }
}

fn is_just_attached(image: &Image, snapshot: &RequestSnapshot) -> bool {
    matches!(snapshot.turns.last().map(Arc::as_ref), Some(Turn::User(content)) if content.images.contains(image))
}

/// Has the vision model describe an image, and stores the description. If that fails for an essential image, which
/// the user has just asked about, the run stops. For any other image, the model is told, and goes on without it.
async fn describe(
    reporter: &Reporter<'_>,
    text_model: &Model,
    image: &Image,
    is_essential: bool,
) -> Result<ImageInput, Failure> {
    let Reporter { session, agent, .. } = reporter;
    let described = match (&session.models.vision, load(reporter, image)) {
        (_, missing @ ImageInput::Description(_)) => return Ok(missing),
        (None, _) => Err(Failure::permanent(format!(
            "{} cannot be shown images. Set \"vision_model\" to a model that can",
            text_model.name()
        ))),
        (Some(model), data) => {
            let (system, request) = image_description_request(image);
            let mut conversation = Conversation::single(system, request);
            conversation.image_inputs.insert(image.clone(), data);
            let failed =
                |failure: Failure| failure.with_context(&format!("the vision model {} failed", model.name()));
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
    let description_input = ImageInput::Description(description.for_model(image));
    let entries = [Entry::Described { image: image.clone(), description, usage }].into_iter().chain(warning);
    let entries: Vec<_> = entries.map(|entry| ((*agent).clone(), entry)).collect();
    session.log.append_all(Guard::None, &entries).map_err(|error| Failure::permanent(error.to_string()))?;
    Ok(description_input)
}
