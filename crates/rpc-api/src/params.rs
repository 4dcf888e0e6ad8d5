//! Positional JSON-RPC arguments, with geth's words for what is wrong with them.

use jsonrpsee::types::ErrorObject;
use jsonrpsee::types::error::{CALL_EXECUTION_FAILED_CODE, INVALID_PARAMS_CODE};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::RpcError;

/// Reads a call's `params` as a tuple. An `Option` may be missing or `null`.
pub fn parse<'a, T: Arguments<'a>>(params: Option<&'a RawValue>) -> Result<T, RpcError> {
    let list: Option<Vec<&RawValue>> = serde_json::from_str(params.map_or("null", RawValue::get))
        .map_err(|_| invalid("non-array args"))?;
    let list = list.unwrap_or_default();
    if list.len() > T::COUNT {
        return Err(invalid(format!("too many arguments, want at most {}", T::COUNT)));
    }
    T::from_list(&list)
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

fn argument<'a, T: Deserialize<'a>>(list: &[&'a RawValue], index: usize) -> Result<T, RpcError> {
    let text = list.get(index).map_or("null", |raw| raw.get());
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
                Ok(($(argument::<$name>(_list, $index)?,)*))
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
        assert_eq!(read("[1, true, 3]").unwrap_err(), "too many arguments, want at most 2");
        assert_eq!(read(r#"{"a": 1}"#).unwrap_err(), "non-array args");
        assert_eq!(
            read("[1, 2]").unwrap_err(),
            "invalid argument 1: invalid type: integer `2`, expected a boolean"
        );
    }
}
