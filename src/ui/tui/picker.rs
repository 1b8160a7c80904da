//! A list that the user chooses from, and narrows by typing.

use super::protocol::{Choice, PickerKind, UiRequest};

/// The state of an open picker.
pub struct Picker {
    pub kind: PickerKind,
    pub query: String,
    /// The index of the highlighted choice among those that are listed.
    pub picked: usize,
    /// All the choices, or `None` while they are being fetched.
    choices: Option<Vec<Choice>>,
    /// The sessions whose text contains the query, as the host's search found them.
    found: Vec<Choice>,
}

impl Picker {
    pub fn new(kind: PickerKind, choices: Option<Vec<Choice>>) -> Self {
        let mut picker = Self { kind, query: String::new(), picked: 0, choices: None, found: Vec::new() };
        if let Some(choices) = choices {
            picker.fill(choices);
        }
        picker
    }

    /// Sets the choices, and highlights the one that the user most likely wants.
    pub fn fill(&mut self, choices: Vec<Choice>) {
        self.choices = Some(choices);
        // Nobody opens the list of sessions for the one that they are in.
        let wanted = |choice: &&Choice| choice.is_current != (self.kind == PickerKind::Sessions);
        self.picked = self.listed().iter().position(wanted).unwrap_or(0);
    }

    /// Stores the results of a search, unless the query has changed since it was requested.
    pub fn set_search_results(&mut self, query: &str, found: Vec<Choice>) {
        if query == self.query {
            self.found = found;
        }
    }

    /// Changes the query. Returns the search to request for the new query, if it needs one.
    pub fn edit(&mut self, change: impl FnOnce(&mut String)) -> Option<UiRequest> {
        change(&mut self.query);
        self.picked = 0;
        self.found = Vec::new();
        (self.kind == PickerKind::Sessions && !self.query.trim().is_empty())
            .then(|| UiRequest::Search(self.query.clone()))
    }

    /// Returns the number of choices with no query. The box is sized by this, so it keeps its size as the
    /// user types.
    pub fn capacity(&self) -> usize {
        self.choices.as_ref().map_or(0, Vec::len)
    }

    /// Returns the choices that contain every word of the query, followed by the other search results.
    pub fn listed(&self) -> Vec<&Choice> {
        let query = self.query.to_lowercase();
        let matches = |choice: &&Choice| {
            let text = format!("{} {}", choice.label, choice.detail).to_lowercase();
            query.split_whitespace().all(|word| text.contains(word))
        };
        let named: Vec<&Choice> = self.choices.iter().flatten().filter(matches).collect();
        let found =
            self.found.iter().filter(|found| named.iter().all(|choice| choice.request != found.request));
        named.iter().copied().chain(found).collect()
    }

    /// Returns the request that Enter would send. For models it falls back to the typed name, because a
    /// server may have a model that it does not list.
    pub fn chosen(&self) -> Option<UiRequest> {
        let typed =
            Some(self.query.trim()).filter(|name| self.kind == PickerKind::Models && !name.is_empty());
        let listed = self.listed().get(self.picked).map(|choice| choice.request.clone());
        listed.or(typed.map(|name| UiRequest::UseModel(name.to_owned())))
    }

    pub fn title(&self) -> &'static str {
        match self.kind {
            PickerKind::Sessions => "Sessions",
            PickerKind::Inbox => "Inbox",
            PickerKind::Models => "Models",
            PickerKind::Themes => "Themes",
            PickerKind::Copy => "Copy",
        }
    }

    /// Returns the message that is shown in place of an empty list.
    pub fn empty_message(&self) -> &'static str {
        match (&self.choices, self.kind) {
            (None, _) => "Looking…",
            (_, PickerKind::Inbox) if self.query.is_empty() => "Nothing waits for you.",
            (_, PickerKind::Models) => "No model is listed under this name. Enter uses it all the same.",
            (Some(all), _) if all.is_empty() => "There is nothing here yet.",
            _ => "Nothing matches.",
        }
    }
}
