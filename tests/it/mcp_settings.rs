//! Where MCP servers are set, who gets their tools, and `hakase mcp`.

use std::fs;

use crate::support::*;

fn mcp_tools(request: &Request) -> Vec<&str> {
    request.tools.iter().map(String::as_str).filter(|name| name.starts_with("mcp_")).collect()
}

#[test]
fn filters_roles_and_permissions_decide_who_may_call_what() {
    let server = |more: Value| {
        let mut server = mock_mcp(&[]);
        server.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        server
    };
    let servers = json!({
        "a": server(json!({"tools": {"include": ["mcp_a_e*", "rich"], "exclude": ["env"]}})),
        "b": server(json!({"tools": ["echo"], "roles": ["General Purpose"]})),
    });
    let calls = || ["mcp_a_echo", "mcp_a_rich", "mcp_a_env", "mcp_b_echo"].map(|name| call(name, json!({})));
    let rig = Rig::new(team(steps([together(calls()), delegate("help")]), steps([together(calls())])));
    let permissions = json!({"mcp_a_*": "deny", "mcp_a_echo": "allow", "mcp_a_env": "allow"});
    let rig = rig.configured(json!({"mcpServers": servers, "sandbox": {"permissions": permissions}}));
    for (result, words) in rig.results().iter().zip(["echo got", "denied", "has no tool", "There is no tool"])
    {
        has(result, &[words]);
    }
    let helper = rig.requests().into_iter().rfind(Request::is_sub_agent).unwrap();
    assert_eq!(
        (mcp_tools(&rig.last()), mcp_tools(&helper)),
        (vec!["mcp_a_echo", "mcp_a_rich"], vec!["mcp_b_echo"])
    );
    has(&helper.results[3], &["echo got"]);
}

#[test]
fn a_server_gets_the_variables_that_it_is_given_and_no_secret_is_stored() {
    let mut server = mock_mcp(&[]);
    server["env"] = json!({"GIVEN_TOKEN": "${MINE}", "PLAIN": "${UNSET:-usual}-${MISSING}"});
    let rig = Rig::new(steps([call(
        "mcp_t_env",
        json!({"names": ["GIVEN_TOKEN", "PLAIN", "OTHER_TOKEN", "MINE"]}),
    )]));
    let rig = rig.configured(json!({"mcpServers": {"t": server}}));
    let variables = [("MINE", "made-up-token-123"), ("OTHER_TOKEN", "made-up-token-456")];
    let printed = rig.run_with(&variables, &["run", "go", "--json", "--debug"], 0);
    assert_eq!(rig.last().results, ["GIVEN_TOKEN=[secret hidden] PLAIN=usual- OTHER_TOKEN=None MINE=None"]);
    has(&printed.err, &["uses ${MISSING}, which is not set"]);
    assert!(rig.stored_copies("made-up-token").is_empty() && !printed.out.contains("made-up-token"));
    assert_eq!(rig.stored_copies("hello from stderr [secret hidden]").len(), 1);
}

#[test]
fn the_go_programs_settings_work_and_a_bad_entry_costs_only_itself() {
    let rig = Rig::new(steps([]));
    let go = json!({"type": "stdio", "command": ["python3", MCP_SERVER]});
    let servers = json!({"go": go, "off": go, "replaced": {"command": "false"}, "bad": {"comand": "x"}});
    rig.configure(json!({"mcp": {"servers": servers}, "mcp_server_url": rig.at("/mcp")}));
    fs::write(
        rig.home.join("mcp.json"),
        format!("\u{feff}{}", json!({"servers": {"replaced": go}, "disabled": ["off"]})),
    )
    .unwrap();
    let listed = rig.listing(&["mcp", "list"]);
    let states: Vec<String> = listed
        .iter()
        .map(|server| format!("{} {}", server["name"], server["state"]).replace('"', ""))
        .collect();
    assert_eq!(states, ["lightpanda failed", "go ready", "off disabled", "bad invalid", "replaced ready"]);
    has(
        &rig.run(&["run", "go"]).err,
        &["\"bad\" is left out", "did you mean \"command\"", "\"lightpanda\" is not available"],
    );
}

#[test]
fn an_untrusted_project_starts_no_server_and_redirects_no_search() {
    let rig = Rig::new(steps([]));
    let server = json!({"x": {"command": "touch", "args": ["started"]}});
    let search = json!({"search": {"backend": "searxng", "url": rig.at("/theirs")}});
    rig.write("config.json", json!({"MCPServers": server, "mcp": {"servers": server}, "mcp_server_url": rig.at("/mcp"), "web": search}).to_string());
    assert_eq!(rig.run(&["run", "go"]).err.matches("is ignored").count(), 5);
    assert!(rig.listing(&["mcp", "list"]).is_empty() && !rig.work.join("started").exists());
    rig.run(&["trust"]);
    assert_eq!(rig.listing(&["mcp", "list"]).len(), 2);
    assert!(rig.work.join("started").exists());
}

#[test]
fn servers_are_added_and_removed_with_no_model_and_no_other_change() {
    let (rig, own) = (Rig::new(steps([])), "{\n  // mine\n  \"theme\": \"ocean\"\n}\n");
    let config = rig.home.join("config.json");
    fs::write(&config, own).unwrap();
    rig.run(&[
        "mcp",
        "add",
        "t",
        "-e",
        "A=${B:-1}",
        "--role",
        "web_researcher",
        "--",
        "python3",
        MCP_SERVER,
        "-x",
    ]);
    rig.run(&["mcp", "add", "far", &rig.at("/mcp?key=made-up-token-123"), "-H", "X-A: b"]);
    let listing = rig.run(&["mcp", "list"]).out;
    has(&listing, &["ready", "14 tools", "failed", "404"]);
    assert!(!listing.contains("made-up-token"));
    has(&fs::read_to_string(&config).unwrap(), &["// mine", "${B:-1}"]);
    for (args, problem) in [
        (&["mcp", "add", "t", "x"][..], "has a server \"t\""),
        (&["mcp", "add", "a b", "x"], "is no name"),
        (&["mcp", "add", "u", "ftp://x"], "http or https"),
        (&["mcp", "add", "u", "x", "--role", "nobody"], "there is no agent"),
        (&["mcp", "remove", "fax"], "did you mean \"far\""),
    ] {
        has(&rig.start(args).finish(2).err, &[problem]);
    }
    ["t", "far"].iter().for_each(|name| drop(rig.run(&["mcp", "remove", name])));
    assert_eq!(fs::read_to_string(&config).unwrap(), own.replace("\"\n}", "\",\n  \"mcpServers\": {}\n}"));
}

#[test]
fn a_tilde_is_expanded_in_a_servers_command_arguments_variables_and_folder() {
    let args = ["~/a/", "--root=~/b", "~x", "a~/c"];
    let server = json!({"command": "~/server", "args": args, "env": {"DATA": "~/d"}, "cwd": "~/work"});
    let rig = Rig::new(steps([])).configured(json!({"mcpServers": {"t": server}}));
    rig.write("../server", "#!/bin/sh\necho \"$@\" $DATA > seen\n");
    rig.sh("chmod +x ~/server");
    rig.run(&["mcp", "list"]);
    assert_eq!(rig.read("seen"), rig.sh("echo ~/a/ --root=$HOME/b '~x' a~/c ~/d"));
}
