//! The `--config` file. Its keys become the flags of the same names, so that each setting has one
//! parser and one set of errors wherever it is written.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{ArgAction, ArgMatches, Args, Command, CommandFactory, FromArgMatches};
use state_adapter::upstream::HostHeader;
use toml::Value;
use url::Url;

use crate::Cli;
use crate::error::Error;
use crate::settings::Settings;
use crate::toml_file;

/// Parses the command line and the variables, with the file's keys for what those leave unsaid.
/// Only a fault in the command line ends the process, so a second call cannot.
pub(crate) fn parse_command_line() -> Result<(Cli, ArgMatches), Error> {
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    let mut matches = Cli::command().get_matches_from(&arguments);
    let given = innermost(&matches);
    if let Ok(Some(path)) = given.try_get_one::<PathBuf>("config") {
        let fault = |cause| Error::ConfigFile { path: path.clone(), cause };
        arguments.extend(flags_in(path, given).map_err(fault)?.into_iter().map(OsString::from));
        matches =
            Cli::command().try_get_matches_from(&arguments).map_err(|it| fault(summary(&it)))?;
    }
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    Ok((cli, matches))
}

/// The settings in `matches` as a file that `--config` reads, but for the secrets in URLs and headers.
pub(crate) fn effective(matches: &ArgMatches) -> String {
    let mut lines = String::new();
    for arg in settings_command().get_arguments().filter(|arg| arg.get_id() != "config") {
        let (id, Some(key)) = (arg.get_id().as_str(), arg.get_long()) else { continue };
        let Some(texts) = innermost(matches).get_raw(id) else { continue };
        let mut values = texts.map(|text| text.to_string_lossy()).map(|text| match key {
            "webhook.secret" => "(hidden)".into(),
            "upstream.header" => text
                .parse::<HostHeader>()
                .map(|header| header.to_string())
                .unwrap_or_default()
                .into(),
            "upstream" | "send-only" | "read-only" | "upstream.proxy" | "webhook.url"
            | "cluster" => Url::parse(&text)
                .map(|url| url.origin().ascii_serialization())
                .unwrap_or_default()
                .into(),
            _ => text.parse().map(Value::Integer).unwrap_or_else(|_| Value::from(&*text)),
        });
        let value = match arg.get_action() {
            ArgAction::SetTrue => Some(innermost(matches).get_flag(id).into()),
            ArgAction::Append => Some(Value::Array(values.collect())),
            _ => values.next(),
        };
        // A key with keys below it has to be quoted whole, or TOML would take it for a table too.
        let (stem, below) = key.split_once('.').unwrap_or((key, ""));
        let (key, remark) = match stem {
            "upstream" | "send-only" | "read-only" | "cluster" if below.is_empty() => {
                (key.into(), " # without paths and credentials")
            }
            "upstream" | "cluster" => (format!("{key:?}"), ""),
            _ => (key.into(), ""),
        };
        lines.extend(value.map(|value| format!("{key} = {value}{remark}\n")));
    }
    lines
}

/// The flags whose values differ.
pub(crate) fn differences(old: &ArgMatches, new: &ArgMatches) -> Vec<String> {
    let command = settings_command();
    let differing = command.get_arguments().filter(|arg| {
        let values = |matches| ArgMatches::get_raw(matches, arg.get_id().as_str());
        values(old).into_iter().flatten().ne(values(new).into_iter().flatten())
    });
    differing.filter_map(|arg| arg.get_long().map(str::to_owned)).collect()
}

fn summary(error: &clap::Error) -> String {
    error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned()
}

fn innermost(matches: &ArgMatches) -> &ArgMatches {
    matches.subcommand().map_or(matches, |(_, inner)| inner)
}

fn settings_command() -> Command {
    Settings::augment_args(Command::new("txpoold").no_binary_name(true))
}

/// The flags that the file stands for, without those that `given` already has.
fn flags_in(path: &Path, given: &ArgMatches) -> Result<Vec<String>, String> {
    let table = toml_file::read(path)?;
    let mut pairs = Vec::new();
    flatten("", &Value::Table(table), &mut pairs);

    let (command, mut flags) = (settings_command(), Vec::new());
    for (key, value) in pairs {
        let flag = format!("--{key}={value}");
        let arg =
            command.get_arguments().find(|arg| arg.get_long() == Some(&key) && key != "config");
        let arg =
            arg.ok_or_else(|| format!("`{key}` is not a setting; `txpoold config` lists them"))?;
        command.clone().try_get_matches_from([&flag]).map_err(|error| summary(&error))?;
        if given
            .value_source(arg.get_id().as_str())
            .is_none_or(|source| source == ValueSource::DefaultValue)
        {
            flags.push(flag);
        }
    }
    Ok(flags)
}

/// `[txpool]` with `pricebump`, `txpool.pricebump` and `"txpool.pricebump"` all name one setting.
fn flatten(key: &str, value: &Value, pairs: &mut Vec<(String, String)>) {
    match value {
        Value::Table(table) => {
            let dot = if key.is_empty() { "" } else { "." };
            for (name, value) in table {
                flatten(&format!("{key}{dot}{}", name.to_lowercase()), value, pairs);
            }
        }
        Value::Array(items) => items.iter().for_each(|item| flatten(key, item, pairs)),
        other => pairs.push((key.into(), toml_file::text(other))),
    }
}
