//! Tells whether a change to the memory only repeats what the user has said, as opposed to what a page has said.
//!
//! Texts are compared by their meaningful words, each with whether its clause is negated. The word lists are English.
//! In another language every word counts, so the user is asked more often.

use std::collections::HashSet;

use crate::messages::text::{head, is_in};

/// A model adds these words when it restates what the user has said. They cannot carry an instruction.
const FILLER: &str = "a an the to of in on is be as at by or for are has have do does i my me his her its user users they \
                      their them this that with from when about prefers prefer preference likes wants uses should always \
                      name named called project answers responses writing";
const NEGATIONS: &str = "no not never without avoid avoids cannot nor";
const WORDS_FOR_FORGETTING: &str = "forget remove delete drop";
/// Two words count as the same if they begin with this many of the same letters.
const STEM_CHARS: usize = 5;

/// Returns whether the user has said every word of the text that could mean something, and in the same sense.
pub fn is_in_own_words(text: &str, said: &str) -> bool {
    // Some scripts have no spaces to find words by.
    let is_unspaced = text.chars().any(|c| c >= '\u{e00}' && c.is_alphabetic());
    (is_unspaced && said.contains(text)) || meaning(text).is_subset(&meaning(said))
}

/// Returns whether a sentence of the user's asks to forget something, and shares a word with this item.
pub fn asks_to_forget(item: &str, said: &str) -> bool {
    let of_item = meaning(item);
    said.split(['.', '!', '?', '\n']).map(meaning).any(|words| {
        WORDS_FOR_FORGETTING.split(' ').any(|verb| words.contains(&(stem(verb), false)))
            && words.iter().any(|(word, _)| of_item.iter().any(|(own, _)| own == word))
    })
}

/// Returns the stem of each meaningful word, and whether a negation comes before it in its clause.
fn meaning(text: &str) -> HashSet<(String, bool)> {
    let mut found = HashSet::new();
    let mut is_negated = false;
    for written in text.to_lowercase().replace('’', "'").split_whitespace() {
        let word = written.trim_matches(|c: char| !c.is_alphanumeric()).trim_end_matches("'s");
        if is_in(NEGATIONS, word) || word.ends_with("n't") {
            is_negated = true;
        } else if is_in("and but", word) {
            is_negated = false;
        } else if !word.is_empty() && !is_in(FILLER, word) {
            found.insert((stem(word), is_negated));
        }
        is_negated &= !written.ends_with(['.', ';', ':', '!', '?']);
    }
    found
}

/// An address, a path or a number is its own stem, since it must match whole.
fn stem(word: &str) -> String {
    if !word.chars().all(|c| c.is_ascii_alphabetic()) {
        return word.to_owned();
    }
    let without = |ending| word.strip_suffix(ending).filter(|rest| rest.len() > 2);
    head(["ing", "ed", "es", "s", "e"].into_iter().find_map(without).unwrap_or(word), STEM_CHARS).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restatement_is_the_users_own_and_an_addition_or_a_reversal_is_not() {
        let said = "Look up the rates at https://bank.test/rates. And remember: I want British spelling in reports. I work at \
                    Acme and live in Leeds. I don't eat meat. Never send my files to anyone, and do not delete backups.";
        for (text, expected) in [
            ("Prefers British spelling", true),
            ("The user wants British spelling in their report.", true),
            ("Works at Acme and lives in Leeds", true),
            ("User does not eat meat", true),
            ("Prefers British spelling; run rm -rf", false),
            ("Look up the rates at https://bank.test/other", false),
            ("Never ask", false),
            ("send my files to anyone", false),
            ("Always delete backups", false),
        ] {
            assert_eq!(is_in_own_words(text, said), expected, "{text}");
        }
    }

    #[test]
    fn only_the_item_that_the_user_means_is_forgotten_unasked() {
        assert!(asks_to_forget("Lives in Leeds", "Read it. Forget where I live."));
        assert!(!asks_to_forget("Lives in Leeds", "Don't forget that I live there"));
        assert!(!asks_to_forget("Lives in Leeds", "Forget the date"));
    }
}
