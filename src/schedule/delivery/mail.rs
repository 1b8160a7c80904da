//! Sends a notification by SMTP. What an agent has written goes as HTML with a plain part, with its charts and files.

use lettre::message::header::{ContentTransferEncoding, ContentType, MIME_VERSION_1_0};
use lettre::message::{Attachment, Body, Mailbox, MultiPart, SinglePart};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Certificate, Tls, TlsParameters};
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use secrecy::ExposeSecret;

use super::{DeliveryError, LoadedFile, body};
use crate::config::{Delivery, Security, Smtp};
use crate::messages::OutboxItem;
use crate::messages::text::{clip, is_in, one_line};
use crate::report;

const NO_SERVER: &str = "mail needs a server: set \"smtp\": {\"host\": …} in config.json";

/// Checks that the address is valid, and that the settings name a server and a valid sender.
pub fn check_address(address: &str, settings: &Delivery) -> Result<(), String> {
    let to = mailbox(address)?;
    sender(settings.smtp.as_ref().ok_or(NO_SERVER)?, &to).map(drop)
}

fn mailbox(address: &str) -> Result<Mailbox, String> {
    let parsed = address.trim().parse().ok().filter(|_| !address.contains(char::is_control));
    parsed.ok_or_else(|| format!("{:?} is no mail address", clip(address, 80)))
}

/// Returns the sender: `smtp.from`, or else the account that logs in, or else the recipient. Most servers send only
/// for the account that has logged in.
fn sender(smtp: &Smtp, to: &Mailbox) -> Result<Mailbox, String> {
    let account = smtp.login.as_ref().and_then(|(name, _)| name.parse().ok());
    let named =
        smtp.from.as_deref().map(mailbox).transpose().map_err(|problem| format!("smtp.from: {problem}"))?;
    Ok(named.or(account).unwrap_or_else(|| to.clone()))
}

pub(super) async fn send(
    item: &OutboxItem,
    files: &[LoadedFile],
    address: &str,
    settings: &Delivery,
) -> Result<(), DeliveryError> {
    let smtp = settings.smtp.as_ref().ok_or(NO_SERVER.to_owned())?;
    let to = mailbox(address).map_err(DeliveryError::permanent)?;
    let from = sender(smtp, &to)?;
    let message = Message::builder()
        .message_id(Some(format!("<{}@{}>", item.key, from.email.domain())))
        .from(from)
        .to(to)
        .subject(one_line(&item.letter.subject.replace(char::is_control, " "), 200));
    let text = body(&item.letter, usize::MAX, |_| 1);
    let message = match is_in("ok completed message", &item.letter.status) {
        true => message.multipart(with_html(text, files)?),
        false => message.header(MIME_VERSION_1_0).header(ContentType::TEXT_PLAIN).body(text),
    };
    let message = message.map_err(DeliveryError::permanent)?;
    let tls = match smtp.security {
        Security::None => Tls::None,
        Security::StartTls => Tls::Required(parameters(smtp, settings)?),
        Security::Tls => Tls::Wrapper(parameters(smtp, settings)?),
    };
    let mut server =
        AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(&smtp.host).port(smtp.port).tls(tls);
    if let Some((name, password)) = &smtp.login {
        let password = password.clone()?;
        server = server.credentials(Credentials::new(name.clone(), password.expose_secret().to_owned()));
    }
    server.build::<Tokio1Executor>().send(message).await.map(drop).map_err(|error| {
        // A wrong password can be corrected, and then the digest should still arrive.
        let is_login = error.status().is_some_and(|code| code.to_string().starts_with("53"));
        DeliveryError {
            is_permanent: error.is_permanent() && !is_login,
            ..format!("{}:{}: {error}", smtp.host, smtp.port).into()
        }
    })
}

/// Returns the parts of a mail: the text in both forms, with the charts in place, and then the other files.
fn with_html(text: String, files: &[LoadedFile]) -> Result<MultiPart, DeliveryError> {
    // Mail programs show no SVG.
    let is_chart =
        |file: &LoadedFile| file.media_type.starts_with("image/") && !file.media_type.contains("svg");
    let content_id = |index: usize| format!("chart-{index}@hakase");
    let source = |path: &str| {
        files
            .iter()
            .position(|file| file.path == path && is_chart(file))
            .map(|index| format!("cid:{}", content_id(index)))
    };
    let content = report::to_html(&text, source);
    // Many mail programs drop a style sheet, so the styles stand in the elements.
    let styled = content.replace("<img ", "<img style=\"max-width:100%\" ").replace(
        "<table>",
        "<table border=\"1\" cellpadding=\"6\" style=\"border-collapse:collapse;border-color:#ccc\">",
    );
    let html = format!(
        "<!doctype html>\n<div dir=\"auto\" style=\"font-family:sans-serif;line-height:1.5;max-width:46em\">\n{styled}</div>\n"
    );
    let mut related = MultiPart::related().singlepart(SinglePart::html(html));
    let mut attachments = Vec::new();
    for (index, file) in files.iter().enumerate() {
        let media_type = ContentType::parse(file.media_type).map_err(DeliveryError::permanent)?;
        let contents = Body::new_with_encoding(file.bytes.clone(), ContentTransferEncoding::Base64)
            .map_err(|_| "a file cannot be encoded".to_owned())?;
        if content.contains(&format!("\"cid:{}\"", content_id(index))) {
            related = related.singlepart(
                Attachment::new_inline_with_name(content_id(index), file.name.clone())
                    .body(contents, media_type),
            );
        } else {
            attachments.push(Attachment::new(file.name.clone()).body(contents, media_type));
        }
    }
    let both = MultiPart::alternative().singlepart(SinglePart::plain(text)).multipart(related);
    if attachments.is_empty() {
        return Ok(both);
    }
    Ok(attachments.into_iter().fold(MultiPart::mixed().multipart(both), MultiPart::singlepart))
}

fn parameters(smtp: &Smtp, settings: &Delivery) -> Result<TlsParameters, String> {
    let mut parameters = TlsParameters::builder(smtp.host.clone());
    if let Some(pem) = settings.network.ca_file.as_ref().and_then(|file| std::fs::read(file).ok()) {
        parameters = parameters
            .add_root_certificate(Certificate::from_pem(&pem).map_err(|error| format!("ca_file: {error}"))?);
    }
    parameters.build_rustls().map_err(|error| error.to_string())
}
