//! Builds the system prompt and the tool list for each role. A role is only data: a prompt and some toolsets.

use super::environment_prompt;
use crate::messages::{Content, Image, PromptPrefix, Role, Toolset, TurnConfig};
use crate::tools::{self, ToolServices};

/// Returns the system prompt and the tools of an agent. They hold nothing that changes while it works.
pub fn build_prefix(
    role: Role,
    config: &TurnConfig,
    model: &str,
    window: Option<u64>,
    services: &ToolServices,
) -> PromptPrefix {
    let (prompt, toolsets): (&str, &[Toolset]) = match role {
        Role::Orchestrator => (include_str!("prompts/orchestrator.md"), &config.toolsets),
        Role::GeneralPurpose => {
            (include_str!("prompts/general_purpose.md"), &[Toolset::Files, Toolset::Exec, Toolset::Vision])
        }
        Role::CodeInterpreter => {
            (include_str!("prompts/code_interpreter.md"), &[Toolset::Python, Toolset::Files, Toolset::Vision])
        }
        Role::WebResearcher => (include_str!("prompts/web_researcher.md"), &[Toolset::Web, Toolset::Vision]),
    };
    let window = if role == Role::Orchestrator { config.context_tokens } else { window };
    let is_small = TurnConfig::is_small(window);
    let is_tight = TurnConfig::is_tight(window);
    let jobs = (toolsets.contains(&Toolset::Exec) && !is_small).then_some(Toolset::Jobs);
    let skills = match role {
        Role::Orchestrator => toolsets.contains(&Toolset::Skills).then_some(Toolset::SkillWriting),
        _ => (!is_small).then_some(Toolset::Skills),
    };
    let writes_reports = role == Role::Orchestrator
        && !is_tight
        && [Toolset::Files, Toolset::Skills].iter().all(|toolset| toolsets.contains(toolset));
    let reports = writes_reports.then_some(Toolset::Reports);
    let toolsets = &Vec::from_iter(toolsets.iter().copied().chain(jobs).chain(skills).chain(reports));
    let has = |toolset: Toolset| toolsets.contains(&toolset);
    let only_if = |is_wanted: bool, text: &'static str| if is_wanted { text } else { "" };
    let conduct =
        if is_tight { include_str!("prompts/conduct_short.md") } else { include_str!("prompts/conduct.md") };
    let can_write = has(Toolset::Files) || has(Toolset::Exec) || has(Toolset::Python);
    let conduct = conduct.replace("{files}\n", only_if(can_write, include_str!("prompts/placing_files.md")));
    let coding = only_if(has(Toolset::Exec) && !is_tight, include_str!("prompts/coding.md"));
    let teamwork = match role {
        Role::Orchestrator => only_if(has(Toolset::Delegate), include_str!("prompts/delegating.md")),
        _ => include_str!("prompts/sub_agent.md"),
    };
    let planning = only_if(has(Toolset::Tasks), include_str!("prompts/planning.md"));
    let python = only_if(role == Role::CodeInterpreter, include_str!("prompts/python.md"));
    let web = only_if(role == Role::Orchestrator && has(Toolset::Web), include_str!("prompts/web.md"));
    let workspace = environment_prompt::describe_workspace(&services.sandbox, toolsets);
    let skills = environment_prompt::saved_skills(services, toolsets);
    let instruction = match config.instruction.trim() {
        "" => String::new(),
        text => format!("### USER CONFIG INSTRUCTION:\n{text}"),
    };
    let offer = tools::offer(toolsets, model, is_tight);
    let parts = [
        prompt,
        &conduct,
        coding,
        web,
        python,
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

/// Returns the system prompt and the request with which `vision_model` is asked to describe an image.
pub fn image_description_request(image: &Image) -> (&'static str, Content) {
    let question =
        Some(image.question.trim()).filter(|text| !text.is_empty()).unwrap_or("What does this show?");
    (
        include_str!("prompts/describing.md"),
        Content { text: question.to_owned(), images: vec![image.clone()] },
    )
}
