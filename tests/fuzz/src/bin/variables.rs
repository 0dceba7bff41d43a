//! Any bytes are refused with the variable's name and the cure, or give a value that they spell.

#![no_main]

use std::ffi::OsStr;
use std::hash::Hash;
use std::os::unix::ffi::OsStrExt;

use libfuzzer_sys::fuzz_target;
use sharedfp::Concentrators;
use sharedfp::internals::parsers::{PER_NODE, SELECTION, STRATEGY, STRIPE_SIZE, TRANSPORT};
use sharedfp::internals::{MAX_OFFSET, Variable};

fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let word: String = text.to_lowercase().split(['-', '_']).collect();
    if let Some(strategy) = parse(&STRATEGY, bytes) {
        assert_eq!(format!("{strategy:?}").to_lowercase(), word);
    }
    if let Some(transport) = parse(&TRANSPORT, bytes) {
        assert_eq!(format!("{transport:?}").to_lowercase(), word);
    }
    if let Some(is_on) = parse(&Variable::switch(&["SWITCH"]), bytes) {
        let spellings = if is_on { ["on", "1", "true"] } else { ["off", "0", "false"] };
        assert!(spellings.contains(&word.as_str()));
    }
    if let Some(stripe) = parse(&STRIPE_SIZE, bytes) {
        assert!(stripe <= MAX_OFFSET);
        assert_eq!(u128::from(stripe), number(&text));
    }
    if let Some(choice) = parse(&PER_NODE, bytes) {
        assert_eq!(spelling(choice), format!("0:{}", number(&text)));
    }
    if let Some(choice) = parse(&SELECTION, bytes) {
        let spelled = text.split_once(':').map(|it| format!("{}:{}", number(it.0), number(it.1)));
        // As in HDF5, rule 0 takes its count from the other variable.
        assert_eq!(choice.map(spelling), spelled.filter(|it| !it.starts_with("0:")));
    }
});

fn parse<T: Hash>(variable: &Variable<T>, bytes: &[u8]) -> Option<T> {
    let name = variable.names[0];
    let value = variable.value(name, OsStr::from_bytes(bytes)).inspect_err(|error| {
        let message = error.to_string();
        assert!(message.contains(name) && message.ends_with(variable.expected), "{message}");
        assert!(!message.contains('\n'), "the value added a line: {message}");
    });
    value.ok()
}

/// The value of a number that was accepted.
fn number(text: &str) -> u128 {
    let text = text.trim().trim_start_matches('+').to_lowercase();
    let (digits, base) = text.strip_prefix("0x").map_or((&*text, 10), |digits| (digits, 16));
    let digits = digits.chars().map(|digit| digit.to_digit(base).expect("only digits are taken"));
    digits.fold(0, |value, digit| value * u128::from(base) + u128::from(digit))
}

fn spelling(choice: Concentrators) -> String {
    match choice {
        Concentrators::PerNode(count) => format!("0:{count}"),
        Concentrators::EveryNthRank(step) => format!("1:{step}"),
        Concentrators::Total(count) => format!("3:{count}"),
        _ => panic!("no variable spells {choice:?}"),
    }
}
