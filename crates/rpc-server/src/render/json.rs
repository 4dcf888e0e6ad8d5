//! JSON text, written piece by piece.

use alloy_primitives::{U256, hex};
use serde::Serialize;

/// JSON text under construction.
#[derive(Clone, Debug, Default)]
pub(crate) struct Json(pub(crate) Vec<u8>);

impl Json {
    pub(crate) fn with_capacity(capacity: usize) -> Self {
        Self(Vec::with_capacity(capacity))
    }

    pub(crate) fn of(value: &impl Serialize) -> Self {
        let mut json = Self::default();
        json.value(value);
        json
    }

    pub(crate) const fn len(&self) -> usize {
        self.0.len()
    }

    /// Appends `text` as it is.
    #[inline]
    pub(crate) fn raw(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.0.extend_from_slice(text.as_ref());
        self
    }

    pub(crate) fn value(&mut self, value: &impl Serialize) -> &mut Self {
        serde_json::to_writer(&mut self.0, value).expect("our shapes have only strings for keys");
        self
    }

    /// Appends `bytes` as a hex string.
    #[inline]
    pub(crate) fn bytes(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let bytes = bytes.as_ref();
        let start = self.raw("\"0x").len();
        self.0.resize(start + 2 * bytes.len(), 0);
        hex::encode_to_slice(bytes, &mut self.0[start..]).expect("two digits a byte");
        self.raw("\"")
    }

    /// Appends `number` as a hex string without leading zeros.
    #[inline]
    pub(crate) fn quantity(&mut self, number: impl Into<u128>) -> &mut Self {
        let number = number.into();
        self.digits(&number.to_be_bytes(), number.leading_zeros() as usize)
    }

    pub(crate) fn wide_quantity(&mut self, number: U256) -> &mut Self {
        self.digits(&number.to_be_bytes::<32>(), number.leading_zeros())
    }

    #[inline]
    fn digits<const N: usize>(
        &mut self,
        big_endian: &[u8; N],
        leading_zero_bits: usize,
    ) -> &mut Self {
        let mut buffer = hex::Buffer::<N>::new();
        let digits = buffer.format(big_endian).as_bytes();
        self.raw("\"0x").raw(&digits[(leading_zero_bits / 4).min(2 * N - 1)..]).raw("\"")
    }

    /// Appends an array of `items`, each written by `write`.
    pub(crate) fn array<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        self.raw("[");
        for item in items {
            write(self, item).raw(",");
        }
        self.close("]")
    }

    /// Ends a list whose every item was followed by a comma.
    fn close(&mut self, bracket: &str) -> &mut Self {
        self.0.pop_if(|last| *last == b',');
        self.raw(bracket)
    }
}
