//! Turns an image file into one that every provider takes.

use std::io::Cursor;

use image::codecs::jpeg::JpegEncoder;
use image::metadata::Orientation;
use image::{
    DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits, Rgb, RgbImage, RgbaImage,
};

use crate::messages::{Digest, Image};

pub const MAX_INPUT_BYTES: usize = 32 << 20;
/// The limit on an image's pixels. It is just above a photograph from a 50-megapixel camera.
const MAX_PIXELS: u64 = 52_000_000;
const MAX_DECODED_BYTES: u64 = 256 << 20;
/// The limit on width and height. It is the strictest among the providers: Anthropic's in a request with many
/// images.
const MAX_SIDE: u32 = 2000;
/// The limit on a prepared file. It keeps the base64 under 4 MB, the strictest limit among the providers.
const MAX_OUTPUT_BYTES: usize = 2_900_000;

/// Why an image cannot be used. The message completes a sentence that starts with the image's name.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UnusableImage {
    #[error("is not a PNG, JPEG, GIF, WebP, BMP or TIFF image; convert it to one of those")]
    Format,
    #[error("is larger than {} MiB; make a smaller copy", MAX_INPUT_BYTES >> 20)]
    Bytes,
    #[error("is too large to unpack: the limits are {} megapixels and {} MiB; make a smaller copy", MAX_PIXELS / 1_000_000, MAX_DECODED_BYTES >> 20)]
    Pixels,
    #[error("is damaged: {0}")]
    Damaged(String),
}

impl From<ImageError> for UnusableImage {
    fn from(error: ImageError) -> Self {
        match error {
            ImageError::Limits(_) => Self::Pixels,
            ImageError::Unsupported(_) => Self::Format,
            other => Self::Damaged(other.to_string()),
        }
    }
}

/// An image file that is ready to be sent to a model.
pub struct PreparedImage {
    pub bytes: Vec<u8>,
    format: ImageFormat,
    /// The width and height that the image came with.
    pub original: (u32, u32),
    /// The width and height that it has now.
    pub size: (u32, u32),
}

impl PreparedImage {
    /// Returns the image as a PNG file, with its width and height.
    pub fn into_png(self) -> Option<(Vec<u8>, (u32, u32))> {
        if self.format == ImageFormat::Png {
            return Some((self.bytes, self.size));
        }
        let mut file = Cursor::new(Vec::new());
        image::load_from_memory(&self.bytes).ok()?.write_to(&mut file, ImageFormat::Png).ok()?;
        Some((file.into_inner(), self.size))
    }

    /// Returns the reference by which a message names this image.
    pub fn to_reference(&self, name: &str, question: &str) -> Image {
        Image {
            digest: Digest::of(&self.bytes),
            media_type: self.format.to_mime_type().to_owned(),
            name: name.to_owned(),
            question: question.to_owned(),
            is_optional: false,
        }
    }
}

/// Encodes raw pixels as a PNG file. Each pixel has four bytes, as on a clipboard.
pub fn from_rgba(width: usize, height: usize, pixels: Vec<u8>) -> Result<Vec<u8>, UnusableImage> {
    let sides = u32::try_from(width).ok().zip(u32::try_from(height).ok());
    let (width, height) = sides
        .filter(|(width, height)| u64::from(*width) * u64::from(*height) <= MAX_PIXELS)
        .ok_or(UnusableImage::Pixels)?;
    let image = RgbaImage::from_raw(width, height, pixels).ok_or(UnusableImage::Format)?;
    let mut file = Cursor::new(Vec::new());
    image.write_to(&mut file, ImageFormat::Png)?;
    Ok(file.into_inner())
}

/// Returns whether the bytes are an image, judged by their start and not by a file name. Text may start like
/// a BMP file, but has no zero byte.
pub fn is_image(bytes: &[u8]) -> bool {
    image::guess_format(bytes).is_ok_and(|format| format.reading_enabled()) && bytes.contains(&0)
}

/// Converts, shrinks and rotates an image as far as necessary. One that needs no change is decoded all the
/// same, because a damaged image would spoil every later request.
pub fn prepare(bytes: Vec<u8>) -> Result<PreparedImage, UnusableImage> {
    if bytes.len() > MAX_INPUT_BYTES {
        return Err(UnusableImage::Bytes);
    }
    let format = image::guess_format(&bytes)?;
    let (mut picture, orientation) = decode(&bytes, format)?;
    let original = (picture.width(), picture.height());
    let is_too_wide = original.0.max(original.1) > MAX_SIDE;
    let is_acceptable = matches!(format, ImageFormat::Png | ImageFormat::Jpeg)
        && orientation == Orientation::NoTransforms
        && bytes.len() <= MAX_OUTPUT_BYTES;
    if is_acceptable && !is_too_wide {
        return Ok(PreparedImage { bytes, format, original, size: original });
    }
    if is_too_wide {
        picture = picture.thumbnail(MAX_SIDE, MAX_SIDE);
    }
    picture.apply_orientation(orientation);
    // Screenshots and diagrams stay sharp as PNG. A photograph would only grow.
    let mut format = if format == ImageFormat::Jpeg { format } else { ImageFormat::Png };
    loop {
        let bytes = encode(&picture, format)?;
        match format {
            _ if bytes.len() <= MAX_OUTPUT_BYTES => {
                return Ok(PreparedImage {
                    bytes,
                    format,
                    original,
                    size: (picture.width(), picture.height()),
                });
            }
            ImageFormat::Png => format = ImageFormat::Jpeg,
            _ => picture = picture.thumbnail(picture.width() * 3 / 4, picture.height() * 3 / 4),
        }
    }
}

/// Decodes the first frame. Its size is checked in the header, before any memory is allocated for it.
fn decode(bytes: &[u8], format: ImageFormat) -> Result<(DynamicImage, Orientation), UnusableImage> {
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_DECODED_BYTES);
    reader.limits(limits);
    let mut decoder = reader.into_decoder()?;
    let (width, height) = decoder.dimensions();
    match u64::from(width) * u64::from(height) {
        0 => return Err(UnusableImage::Damaged("it has no pixels".to_owned())),
        pixels if pixels > MAX_PIXELS || decoder.total_bytes() > MAX_DECODED_BYTES => {
            return Err(UnusableImage::Pixels);
        }
        _ => {}
    }
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    Ok((DynamicImage::from_decoder(decoder)?, orientation))
}

fn encode(picture: &DynamicImage, format: ImageFormat) -> Result<Vec<u8>, ImageError> {
    let mut bytes = Cursor::new(Vec::new());
    match format {
        ImageFormat::Jpeg => {
            JpegEncoder::new_with_quality(&mut bytes, 85).encode_image(&on_white(picture))?
        }
        _ if picture.has_alpha() => picture.to_rgba8().write_to(&mut bytes, format)?,
        _ => picture.to_rgb8().write_to(&mut bytes, format)?,
    }
    Ok(bytes.into_inner())
}

/// Puts the image on a white background. JPEG has no transparency, and dark lines on a transparent background
/// would vanish in black.
fn on_white(picture: &DynamicImage) -> RgbImage {
    if !picture.has_alpha() {
        return picture.to_rgb8();
    }
    let picture = picture.to_rgba8();
    RgbImage::from_fn(picture.width(), picture.height(), |x, y| {
        let [red, green, blue, alpha] = picture.get_pixel(x, y).0;
        Rgb([red, green, blue].map(|value| 255 - (u16::from(255 - value) * u16::from(alpha) / 255) as u8))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(width: u32, height: u32, format: ImageFormat) -> Vec<u8> {
        let mut bytes = Cursor::new(Vec::new());
        RgbImage::from_pixel(width, height, Rgb([200, 0, 0])).write_to(&mut bytes, format).unwrap();
        bytes.into_inner()
    }

    #[test]
    fn a_fit_image_is_left_alone_and_other_formats_become_png() {
        for format in [ImageFormat::Png, ImageFormat::Jpeg] {
            assert_eq!(prepare(file(8, 4, format)).unwrap().bytes, file(8, 4, format));
        }
        for format in [ImageFormat::Gif, ImageFormat::WebP, ImageFormat::Bmp, ImageFormat::Tiff] {
            assert!(is_image(&file(8, 4, format)));
            let converted = prepare(file(8, 4, format)).unwrap();
            let picture = image::load_from_memory_with_format(&converted.bytes, ImageFormat::Png).unwrap();
            assert_eq!(picture.to_rgb8().get_pixel(7, 3), &Rgb([200, 0, 0]), "{format:?}");
        }
        assert!(!is_image(b"BMW makes cars"));
    }

    #[test]
    fn a_large_image_is_shrunk_in_proportion() {
        assert_eq!(prepare(file(4000, 10, ImageFormat::Png)).unwrap().size, (2000, 5));
        assert_eq!(prepare(file(1, 9000, ImageFormat::Png)).unwrap().size, (1, 2000));
    }

    #[test]
    fn a_heavy_image_becomes_jpeg() {
        let mut noise = vec![0; 1000 * 1000 * 3];
        let mut bytes = Cursor::new(Vec::new());
        fastrand::Rng::with_seed(1).fill(&mut noise);
        RgbImage::from_raw(1000, 1000, noise).unwrap().write_to(&mut bytes, ImageFormat::Bmp).unwrap();
        let prepared = prepare(bytes.into_inner()).unwrap();
        assert!(prepared.format == ImageFormat::Jpeg && prepared.bytes.len() <= MAX_OUTPUT_BYTES);
    }

    #[test]
    fn a_photograph_is_turned_upright() {
        let exif =
            b"\xff\xe1\x00\x22Exif\0\0MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
        let mut bytes = file(8, 4, ImageFormat::Jpeg);
        bytes.splice(2..2, exif.iter().copied());
        assert_eq!(prepare(bytes).unwrap().size, (4, 8));
    }

    #[test]
    fn a_bomb_is_refused_by_its_header_and_damage_is_named() {
        let mut bomb = file(1, 1, ImageFormat::Png);
        bomb.splice(16..24, [20_000u32; 2].map(u32::to_be_bytes).concat());
        let checksum = crc32fast::hash(&bomb[12..29]).to_be_bytes();
        bomb.splice(29..33, checksum);
        assert_eq!(prepare(bomb).err(), Some(UnusableImage::Pixels));
        assert!(matches!(
            prepare(file(64, 64, ImageFormat::Png)[..60].to_vec()),
            Err(UnusableImage::Damaged(_))
        ));
        assert_eq!(prepare(b"<svg/>".to_vec()).err(), Some(UnusableImage::Format));
    }
}
