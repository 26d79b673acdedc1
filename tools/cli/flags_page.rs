//! Writes docs/reference/flags.md from the commands' own help, and tests that the page and the examples hold.

use crate::commands::Cli;
use clap::{Arg, Command, CommandFactory, Parser};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/flags.md");
const REWRITE: &str = "WRITE_FLAGS_PAGE=1 cargo test --release --bin hunch flags_page";

/// The flags under one heading of the help, which several commands may share.
struct Group {
    heading: String,
    /// Each flag's name and its row of the table.
    rows: Vec<(String, String)>,
}

fn commands() -> Vec<Command> {
    let mut cli = Cli::command();
    cli.build();
    cli.get_subcommands().filter(|command| !command.is_hide_set() && command.get_name() != "help").cloned().collect()
}

fn example(command: &Command) -> String {
    let before = command.get_before_help().unwrap_or_else(|| panic!("{} has no example", command.get_name()));
    before.to_string().strip_prefix("Example: ").expect("an example says that it is one").into()
}

fn flags(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|flag| !flag.is_hide_set() && flag.get_id() != "help")
}

fn name(flag: &Arg) -> String {
    flag.get_long().map_or_else(|| format!("`{flag}`"), |long| format!("`--{long}`"))
}

fn row(flag: &Arg) -> String {
    let mut meaning = flag.get_help().unwrap_or_else(|| panic!("{flag} has no help")).to_string();
    if flag.get_action().takes_values() {
        let values: Vec<_> = flag.get_possible_values().iter().map(|value| format!("`{}`", value.get_name())).collect();
        if !values.is_empty() {
            meaning += &format!(": {}", values.join(", "));
        }
        if let [default] = flag.get_default_values() {
            meaning += &format!(" [default: {}]", default.display());
        }
    }
    let variable = flag.get_env().map(|name| format!("`{}`", name.display())).unwrap_or_default();
    format!("| `{flag}` | {variable} | {} |\n", meaning.replace('*', "\\*").replace('~', "\\~"))
}

fn table(rows: &str) -> String {
    format!("| Flag | Variable | Meaning |\n|---|---|---|\n{rows}")
}

/// Each heading's flags, as the first command that has each describes it.
fn groups(commands: &[Command]) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    for flag in commands.iter().flat_map(flags) {
        let Some(heading) = flag.get_help_heading() else { continue };
        if groups.iter().all(|group| group.heading != heading) {
            groups.push(Group { heading: heading.into(), rows: Vec::new() });
        }
        let group = groups.iter_mut().find(|group| group.heading == heading).expect("it has just been added");
        if group.rows.iter().all(|(known, _)| *known != name(flag)) {
            group.rows.push((name(flag), row(flag)));
        }
    }
    groups
}

fn section(command: &Command, groups: &[Group]) -> String {
    let about = command.get_about().expect("a command says what it does");
    let mut text = format!("\n## hunch {}\n\n{about}.\n\n```text\n{}\n```\n", command.get_name(), example(command));

    let rows: Vec<String> = flags(command).map(row).collect();
    let is_shared = |row: &&String| groups.iter().flat_map(|group| &group.rows).any(|(_, shared)| shared == *row);
    let own: String = rows.iter().filter(|row| !is_shared(row)).map(String::as_str).collect();
    if !own.is_empty() {
        text += &format!("\n{}", table(&own));
    }

    let mut shared = Vec::new();
    for Group { heading, rows: all } in groups {
        let link = format!("[{heading}](#{})", heading.to_lowercase().replace(' ', "-"));
        let taken: Vec<_> = all.iter().filter(|(_, row)| rows.contains(row)).map(|(name, _)| name.as_str()).collect();
        if taken.len() == all.len() {
            shared.push(format!("all of {link}"));
        } else if !taken.is_empty() {
            shared.push(format!("{} of {link}", taken.join(", ")));
        }
    }
    if !shared.is_empty() {
        text += &format!("\nIt takes {}.\n", shared.join("; "));
    }
    text
}

fn page() -> String {
    let commands = commands();
    let groups = groups(&commands);
    let mut text = format!(
        "# Flags\n\n<!-- Written from the code by: {REWRITE} -->\n\n\
         Every command with its own flags, and then the groups of flags that commands share. A flag outranks its variable.\n"
    );
    text.extend(commands.iter().map(|command| section(command, &groups)));
    for Group { heading, rows } in &groups {
        let rows: String = rows.iter().map(|(_, row)| row.as_str()).collect();
        text += &format!("\n## {heading}\n\n{}", table(&rows));
    }
    text
}

#[test]
fn the_page_is_current() {
    if std::env::var_os("WRITE_FLAGS_PAGE").is_some() {
        std::fs::write(PAGE, page()).unwrap();
    }
    assert!(std::fs::read_to_string(PAGE).unwrap() == page(), "the flags have changed. Run: {REWRITE}");
}

#[test]
fn each_help_opens_with_an_example_that_parses_and_has_the_commands_own_flags_first() {
    for mut command in commands() {
        let example = example(&command);
        assert!(example.starts_with(&format!("hunch {}", command.get_name())), "{example}");
        Cli::try_parse_from(example.split(' ')).unwrap_or_else(|error| panic!("{example}: {error}"));

        let help = command.render_long_help().to_string();
        let places = [&example, "Usage:", "\nOptions:", "\nModel:", "\nDevice:"].map(|part| help.find(part));
        assert!(places[0].is_some() && places.iter().flatten().is_sorted(), "{help}");
    }
}
