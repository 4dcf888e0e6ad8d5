//! Positional JSON-RPC arguments, with geth's words for what is wrong with them.

use jsonrpsee::types::error::{CALL_EXECUTION_FAILED_CODE, INVALID_PARAMS_CODE};
use jsonrpsee::types::{ErrorObject, ErrorObjectOwned as RpcError};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

/// The most addresses in one list of a query or a filter, and the most topics in one position.
pub const MAX_ADDRESSES: usize = 10_000;

/// Reads a call's `params` as a tuple. An `Option` may be missing or `null`.
pub fn parse<'a, T: Arguments<'a>>(params: Option<&'a RawValue>) -> Result<T, RpcError> {
    let Some(params) = counted(params, T::COUNT)? else { return T::from_list(&[]) };
    let list: Vec<_> = serde_json::from_str(params.get()).map_err(|_| not_an_array())?;
    T::from_list(&list)
}

/// Checks that `params` is a list of at most `most` arguments. `None` stands for an empty list.
pub fn counted(params: Option<&RawValue>, most: usize) -> Result<Option<&RawValue>, RpcError> {
    let text = params.map_or("[]", RawValue::get);
    // One long string, as in a send, is not worth a parse.
    let count = if text.starts_with("[\"") && !text.contains(',') {
        1
    } else {
        let list: Option<Vec<IgnoredAny>> =
            serde_json::from_str(text).map_err(|_| not_an_array())?;
        list.map_or(0, |list| list.len())
    };
    if count > most {
        return Err(invalid(format!("too many arguments, want at most {most}")));
    }
    Ok(params.filter(|_| count > 0))
}

fn not_an_array() -> RpcError {
    invalid("non-array args")
}

/// Refuses a list of more than [`MAX_ADDRESSES`], with geth's words.
pub fn check_list_lengths(lengths: impl IntoIterator<Item = usize>) -> Result<(), RpcError> {
    if lengths.into_iter().any(|length| length > MAX_ADDRESSES) {
        let limit = format!("the limit is {MAX_ADDRESSES}");
        return Err(invalid(format!(
            "exceed max addresses or topics per search position: {limit}"
        )));
    }
    Ok(())
}

/// The lengths of a log filter's lists.
pub fn list_lengths(filter: &alloy_rpc_types_eth::Filter) -> impl Iterator<Item = usize> {
    filter.topics.iter().map(|topics| topics.len()).chain([filter.address.len()])
}

/// The arguments that a method takes.
#[derive(Clone, Copy, Debug)]
pub struct Signature {
    /// How many, the optional ones included.
    pub count: usize,
    /// What is wrong with a call's `params`, if anything.
    pub fault: fn(Option<&RawValue>) -> Option<RpcError>,
}

impl Signature {
    pub(crate) const fn of<T: for<'a> Arguments<'a>>() -> Self {
        Self { count: T::COUNT, fault: |params| parse::<T>(params).err() }
    }
}

/// An error with code -32602: the call's arguments are wrong.
pub fn invalid(message: impl Into<String>) -> RpcError {
    ErrorObject::owned(INVALID_PARAMS_CODE, message, None::<()>)
}

/// An error with code -32000: the call was understood, and failed.
pub fn server_error(message: impl Into<String>) -> RpcError {
    ErrorObject::owned(CALL_EXECUTION_FAILED_CODE, message, None::<()>)
}

/// A tuple of up to four arguments.
pub trait Arguments<'a>: Sized {
    const COUNT: usize;

    fn from_list(list: &[&'a RawValue]) -> Result<Self, RpcError>;
}

/// Reads `text`, the argument at `index`.
pub fn argument<'a, T: Deserialize<'a>>(text: &'a str, index: usize) -> Result<T, RpcError> {
    serde_json::from_str(text).map_err(|error| {
        if text == "null" {
            return invalid(format!("missing value for required argument {index}"));
        }
        // The position would count from the argument's start, and mislead.
        let cause = error.to_string();
        let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
        invalid(format!("invalid argument {index}: {cause}"))
    })
}

macro_rules! arguments {
    ($count:literal $(, $name:ident $index:literal)*) => {
        impl<'a, $($name: Deserialize<'a>),*> Arguments<'a> for ($($name,)*) {
            const COUNT: usize = $count;

            fn from_list(_list: &[&'a RawValue]) -> Result<Self, RpcError> {
                Ok(($(argument::<$name>(_list.get($index).map_or("null", |it| it.get()), $index)?,)*))
            }
        }
    };
}

arguments!(0);
arguments!(1, A 0);
arguments!(2, A 0, B 1);
arguments!(3, A 0, B 1, C 2);
arguments!(4, A 0, B 1, C 2, D 3);

#[cfg(test)]
mod tests {
    use super::*;

    fn read(json: &str) -> Result<(u8, Option<bool>), String> {
        let params = RawValue::from_string(json.into()).unwrap();
        parse(Some(&params)).map_err(|error| error.message().to_owned())
    }

    #[test]
    fn faults_are_named_as_geth_names_them() {
        assert_eq!(read("[1, true]"), Ok((1, Some(true))));
        assert_eq!(read("[1, null]"), Ok((1, None)));
        assert_eq!(read("[1]"), Ok((1, None)));
        assert_eq!(read("[]").unwrap_err(), "missing value for required argument 0");
        assert_eq!(read("[ ]").unwrap_err(), "missing value for required argument 0");
        assert_eq!(read("[1, true, 3]").unwrap_err(), "too many arguments, want at most 2");
        assert_eq!(read(r#"{"a": 1}"#).unwrap_err(), "non-array args");
        assert_eq!(
            read("[1, 2]").unwrap_err(),
            "invalid argument 1: invalid type: integer `2`, expected a boolean"
        );
    }
}
