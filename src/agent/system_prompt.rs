//! Builds the system prompt and the tool list of an agent from its definition.

use super::{environment_prompt, listing};
use crate::messages::{AgentDefinition, Content, Image, PromptPrefix, Toolset, TurnConfig};
use crate::tools::{self, ToolServices, agent_rules};

/// Returns the definition that the orchestrator of a turn runs with.
pub fn orchestrator_definition(config: &TurnConfig) -> AgentDefinition {
    let mut agent = config.agent.as_deref().cloned().unwrap_or_default();
    if agent.prompt.is_empty() {
        include_str!("prompts/orchestrator.md").clone_into(&mut agent.prompt);
    }
    AgentDefinition { is_main: true, ..agent }
}

/// Returns the system prompt and the tools of an agent. They hold nothing that changes while it works.
pub fn build_prefix(
    agent: &AgentDefinition,
    config: &TurnConfig,
    model: &str,
    window: Option<u64>,
    services: &ToolServices,
) -> PromptPrefix {
    let window = if agent.is_main { config.context_tokens } else { window };
    let is_tight = TurnConfig::is_tight(window);
    let toolsets = &toolsets_of(agent, config, window);
    let has = |toolset: Toolset| toolsets.contains(&toolset);
    let only_if = |is_wanted: bool, text: &'static str| if is_wanted { text } else { "" };
    let conduct =
        if is_tight { include_str!("prompts/conduct_short.md") } else { include_str!("prompts/conduct.md") };
    let can_write = has(Toolset::Files) || has(Toolset::Exec) || has(Toolset::Python);
    let conduct = conduct.replace("{files}\n", only_if(can_write, include_str!("prompts/placing_files.md")));
    let coding = only_if(has(Toolset::Exec) && !is_tight, include_str!("prompts/coding.md"));
    let teamwork = match agent.is_main {
        true => only_if(has(Toolset::Delegate), include_str!("prompts/delegating.md")),
        false => include_str!("prompts/sub_agent.md"),
    };
    let planning = only_if(has(Toolset::Tasks), include_str!("prompts/planning.md"));
    let web = only_if(agent.is_main && has(Toolset::Web), include_str!("prompts/web.md"));
    let workspace = environment_prompt::describe_workspace(&services.sandbox, toolsets);
    let skills = environment_prompt::saved_skills(services, toolsets);
    let instruction = match config.instruction.trim() {
        "" => String::new(),
        text => format!("### USER CONFIG INSTRUCTION:\n{text}"),
    };
    let must_search_agents = !listing::names_all_agents(&services.library.agents, window);
    let can_navigate = !services.language_servers.all().is_empty() && has(Toolset::Exec) && !is_tight;
    let is_allowed = |tool: &str| {
        agent_rules::may_use(agent, tool)
            && (tool != "list_agents" || must_search_agents)
            && (tool != "code_navigation" || can_navigate)
    };
    let offer = tools::offer(toolsets, model, is_tight, &is_allowed);
    let parts = [
        &agent.prompt,
        &conduct,
        coding,
        web,
        teamwork,
        planning,
        &offer.system,
        &workspace,
        &skills,
        &instruction,
    ]
    .map(str::trim);
    let parts: Vec<&str> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    PromptPrefix { system: parts.join("\n\n"), ..offer }
}

/// Returns the toolsets of which the agent may use some tool. The orchestrator has none but those of the user's
/// settings.
fn toolsets_of(agent: &AgentDefinition, config: &TurnConfig, window: Option<u64>) -> Vec<Toolset> {
    let is_small = TurnConfig::is_small(window);
    let mut toolsets =
        if agent.is_main { config.toolsets.clone() } else { agent_rules::toolsets_of_sub_agent(agent) };
    toolsets.retain(|toolset| agent.toolsets.as_ref().is_none_or(|named| named.contains(toolset)));
    let has = |toolset: Toolset| toolsets.contains(&toolset);
    let writes_reports =
        agent.is_main && !TurnConfig::is_tight(window) && has(Toolset::Files) && has(Toolset::Skills);
    let implied = [
        (has(Toolset::Exec) && !is_small).then_some(Toolset::Jobs),
        (agent.is_main && has(Toolset::Skills)).then_some(Toolset::SkillWriting),
        (!agent.is_main && !is_small).then_some(Toolset::Skills),
        writes_reports.then_some(Toolset::Reports),
    ];
    toolsets.extend(implied.into_iter().flatten());
    let is_usable = |tool: &str| tool != "read_output" && agent_rules::may_use(agent, tool);
    toolsets.retain(|toolset| tools::names_in(*toolset).any(is_usable));
    toolsets
}

/// Returns the system prompt and the request with which `vision_model` is asked to describe an image.
pub fn image_description_request(image: &Image) -> (&'static str, Content) {
    let question =
        Some(image.question.trim()).filter(|text| !text.is_empty()).unwrap_or("What does this show?");
    (
        include_str!("prompts/describing.md"),
        Content { text: question.to_owned(), images: vec![image.clone()] },
    )
}
