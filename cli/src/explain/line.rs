//! Finds what a line from some program's output is about.
//!
//! A name or a library's text is certain. So is a number after a label that only one kind of code
//! has. Any other number, or part of a name, is a guess.

use std::ops::Range;

use ferrule_abi::efa::status;

use super::catalogue::{Catalogue, Entry, number, words};

/// What programs print before a number, and the topic of that number.
const LABELS: &[(&str, &str)] = &[
    ("vendor err", "efa"),
    ("vendor error", "efa"),
    ("syndrom", "efa"),
    ("prov errno", "efa"),
    ("provider errno", "efa"),
    ("status", "wc"),
    ("status number", "wc"),
    ("errno", "errno"),
];

/// Labels that programs put before any kind of code.
const VAGUE_LABELS: [&str; 3] = ["ERROR", "ERR", "CODE"];

/// An entry, and its kind.
pub type Found<'a> = (&'a Catalogue, &'a Entry);

/// An entry that the words in `place` stand for.
struct Mention<'a> {
    place: Range<usize>,
    found: Found<'a>,
}

fn places<'a>(line: &'a [String], phrase: &'a [String]) -> impl Iterator<Item = Range<usize>> + 'a {
    let starts = line.windows(phrase.len()).enumerate().filter(move |(_, it)| *it == phrase);
    starts.map(|(start, it)| start..start + it.len())
}

fn everything(catalogues: &[Catalogue]) -> impl Iterator<Item = Found<'_>> {
    catalogues.iter().flat_map(|kind| kind.entries.iter().map(move |entry| (kind, entry)))
}

/// `status=0` and "Success" stand beside the real error in many lines.
fn is_success(&(kind, entry): &Found<'_>) -> bool {
    kind.topic != "event" && entry.code == Some(0)
}

fn by_name<'a>(catalogues: &'a [Catalogue], line: &[String]) -> Vec<Mention<'a>> {
    let mut mentions = Vec::new();
    for found in everything(catalogues) {
        for spelling in found.1.spellings() {
            mentions.extend(places(line, &spelling).map(|place| Mention { place, found }));
        }
    }
    mentions
}

/// The labelled numbers, each with the entry that it stands for, if there is one.
fn by_label<'a>(
    catalogues: &'a [Catalogue],
    line: &[String],
) -> Vec<(Range<usize>, Option<Found<'a>>)> {
    let mut numbers = Vec::new();
    for &(label, topic) in LABELS {
        for Range { start, end } in places(line, &words(label)) {
            let Some(code) = line.get(end).and_then(|word| number(word)) else { continue };
            let mut entries = everything(catalogues).filter(|(kind, _)| kind.topic == topic);
            numbers.push((start..end + 1, entries.find(|(_, entry)| entry.code == Some(code))));
        }
    }
    numbers
}

/// What the line certainly speaks of, in the order of `catalogues`.
pub fn certain<'a>(catalogues: &'a [Catalogue], line: &[String]) -> Vec<Found<'a>> {
    let (names, numbers) = (by_name(catalogues, line), by_label(catalogues, line));
    // "RNR retry counter exceeded" is not also a shorter name, nor "prov_errno 7" an errno.
    let all_places = names.iter().map(|it| &it.place).chain(numbers.iter().map(|it| &it.0));
    let is_whole = |place: &Range<usize>| {
        !all_places.clone().any(|it| it != place && it.start <= place.start && place.end <= it.end)
    };
    let named: Vec<_> = names.iter().filter(|it| is_whole(&it.place)).map(|it| it.found).collect();
    let numbered = numbers.iter().filter(|it| is_whole(&it.0)).filter_map(|it| it.1);
    let numbered: Vec<_> = numbered.collect();

    // A vendor's code is EFA's only if it agrees with the completion's status, where that is given.
    let statuses = named.iter().chain(&numbered).filter(|(kind, _)| kind.topic == "wc");
    let is_possible = |(kind, entry): &Found<'_>| {
        let verbs = entry.code.and_then(|code| u8::try_from(code).ok()).map(status::to_verbs);
        kind.topic != "efa" || statuses.clone().all(|(_, status)| status.code == verbs)
    };
    let mentioned = named.iter().chain(numbered.iter().filter(|found| is_possible(found)));
    everything(catalogues)
        .filter(|(_, entry)| mentioned.clone().any(|(_, it)| std::ptr::eq(*it, *entry)))
        .filter(|found| !is_success(found))
        .collect()
}

/// What the line may mean, when nothing in it is certain.
pub fn guesses<'a>(catalogues: &'a [Catalogue], line: &[String]) -> Vec<Found<'a>> {
    let labelled = line.windows(2).filter(|pair| VAGUE_LABELS.contains(&pair[0].as_str()));
    let candidates =
        if line.len() == 1 { vec![&line[0]] } else { labelled.map(|it| &it[1]).collect() };
    let codes: Vec<_> =
        candidates.into_iter().filter_map(|word| number(word)).filter(|&code| code != 0).collect();
    if codes.is_empty() {
        let search = |kind: &'a Catalogue| kind.search(line).into_iter().map(move |it| (kind, it));
        return catalogues.iter().flat_map(search).collect();
    }
    everything(catalogues)
        .filter(|(_, it)| it.code.is_some_and(|code| codes.contains(&code)))
        .collect()
}
