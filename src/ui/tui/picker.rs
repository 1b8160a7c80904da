//! A list to choose from, narrowed by typing.

use super::protocol::{Choice, PickerKind, UiRequest};

pub struct Picker {
    pub topic: PickerKind,
    pub query: String,
    pub picked: usize,
    /// `None` while they are being fetched.
    choices: Option<Vec<Choice>>,
    /// The sessions whose text holds the query.
    found: Vec<Choice>,
}

impl Picker {
    pub fn new(topic: PickerKind, choices: Option<Vec<Choice>>) -> Self {
        let mut picker = Self { topic, query: String::new(), picked: 0, choices: None, found: Vec::new() };
        choices.into_iter().for_each(|choices| picker.fill(choices));
        picker
    }

    pub fn fill(&mut self, choices: Vec<Choice>) {
        self.choices = Some(choices);
        // Nobody opens the list of sessions for the one that they are in.
        let wanted = |choice: &&Choice| choice.is_current != (self.topic == PickerKind::Sessions);
        self.picked = self.listed().iter().position(wanted).unwrap_or(0);
    }

    pub fn take_found(&mut self, query: &str, found: Vec<Choice>) {
        if query == self.query {
            self.found = found;
        }
    }

    /// Returns the search that the new query calls for.
    pub fn edit(&mut self, change: impl FnOnce(&mut String)) -> Option<UiRequest> {
        change(&mut self.query);
        (self.picked, self.found) = (0, Vec::new());
        (self.topic == PickerKind::Sessions && !self.query.trim().is_empty())
            .then(|| UiRequest::Search(self.query.clone()))
    }

    /// The rows that it would have with no query, so that its box keeps its size.
    pub fn capacity(&self) -> usize {
        self.choices.as_ref().map_or(0, Vec::len)
    }

    pub fn listed(&self) -> Vec<&Choice> {
        let query = self.query.to_lowercase();
        let matches = |choice: &&Choice| {
            let text = format!("{} {}", choice.label, choice.detail).to_lowercase();
            query.split_whitespace().all(|word| text.contains(word))
        };
        let named: Vec<&Choice> = self.choices.iter().flatten().filter(matches).collect();
        let found = self.found.iter().filter(|found| named.iter().all(|choice| choice.wish != found.wish));
        named.iter().copied().chain(found).collect()
    }

    /// A model that the server does not list may still be there.
    pub fn chosen(&self) -> Option<UiRequest> {
        let typed =
            Some(self.query.trim()).filter(|name| self.topic == PickerKind::Models && !name.is_empty());
        let listed = self.listed().get(self.picked).map(|choice| choice.wish.clone());
        listed.or(typed.map(|name| UiRequest::UseModel(name.to_owned())))
    }

    pub fn title(&self) -> &'static str {
        match self.topic {
            PickerKind::Sessions => "Sessions",
            PickerKind::Models => "Models",
            PickerKind::Themes => "Themes",
            PickerKind::Copy => "Copy",
        }
    }

    /// Stands in for an empty list.
    pub fn apology(&self) -> &'static str {
        match (&self.choices, self.topic) {
            (None, _) => "Looking…",
            (_, PickerKind::Models) => "No model is listed under this name. Enter uses it all the same.",
            (Some(all), _) if all.is_empty() => "There is nothing here yet.",
            _ => "Nothing matches.",
        }
    }
}
