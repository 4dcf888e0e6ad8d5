//! Writes WebSocket frames (RFC 6455), with tungstenite's codec for the header.

use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};

use crate::render::Json;

pub(crate) const TEXT: OpCode = OpCode::Data(Data::Text);
/// The length of the header of a frame of 126 bytes to 64 KiB.
const USUAL_HEADER: usize = 4;

/// Appends the header of a frame of `len` bytes.
pub(crate) fn write_header(out: &mut Vec<u8>, opcode: OpCode, is_final: bool, len: usize) {
    let header = FrameHeader { is_final, opcode, ..FrameHeader::default() };
    header.format(len as u64, out).expect("a vector takes any write");
}

pub(crate) fn write(out: &mut Vec<u8>, opcode: OpCode, payload: &[u8]) {
    write_header(out, opcode, true, payload.len());
    out.extend_from_slice(payload);
}

/// Appends a frame whose text is written in place, before its length is known.
pub(crate) fn write_text(out: &mut Json, text: impl FnOnce(&mut Json) -> &mut Json) {
    let start = out.len();
    let len = text(out.raw([0; USUAL_HEADER])).len() - start - USUAL_HEADER;
    let header = FrameHeader { opcode: TEXT, ..FrameHeader::default() };
    let header_len = header.len(len as u64);
    if header_len != USUAL_HEADER {
        out.0.splice(start..start + USUAL_HEADER, std::iter::repeat_n(0, header_len));
    }
    header.format(len as u64, &mut &mut out.0[start..]).expect("room was made for it");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_written_in_place_is_the_same_at_each_size_of_header() {
        let (mut in_place, mut copied) = (Json::default(), Vec::new());
        for text in [0, 125, 126, 65_535, 65_536, 1].map(|len| "a".repeat(len)) {
            write_text(&mut in_place, |json| json.raw(&text));
            write(&mut copied, TEXT, text.as_bytes());
        }
        assert!(in_place.0 == copied);
    }
}
