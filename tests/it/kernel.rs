//! Python's variables from call to call and from turn to turn, and what the model is told when they are lost.

use crate::support::*;

fn python(code: &str) -> Answer {
    call("python_interpreter", json!({"code": code}))
}

fn hasty(code: &str) -> Answer {
    call("python_interpreter", json!({"code": code, "timeout_seconds": 1}))
}

/// Has the workspace use an environment without pip, which takes seconds to make.
fn ready(rig: Rig) -> Rig {
    rig.sh("python3 -m venv --without-pip .venv && touch .venv/hakase.lock .venv/hakase.ready && echo '*' > .venv/.gitignore");
    rig
}

#[test]
fn variables_outlast_an_error_an_exit_and_a_time_out_in_every_sandbox() {
    for settings in sandboxes(json!({})) {
        let rig = ready(Rig::new(steps([
            python("import sys, time\ntotal = 6 * 7\nprint('set')\ntotal"),
            python("1 / 0"),
            python("sys.exit(3)"),
            hasty("total += 1\ntime.sleep(600)"),
            python("f'{total} kept'"),
        ])))
        .configured(settings);
        let results = rig.results();
        has(&results[0], &["set\n42\n[exit code 0]"]);
        has(&results[1], &["line 1", "ZeroDivisionError", "[exit code 1]"]);
        has(&results[2], &["[exit code 3]"]);
        has(&results[3], &["KeyboardInterrupt", "its variables are kept"]);
        has(&results[4], &["'43 kept'"]);
        rig.wait_until_no_process_is_left();
    }
}

#[test]
fn a_cell_may_await_as_in_a_notebook() {
    let rig = ready(Rig::new(steps([python(
        "%matplotlib inline\nimport asyncio\nawait asyncio.sleep(0)\nawait asyncio.sleep(0, 42)",
    )])));
    has(&rig.results()[0], &["42\n[exit code 0]"]);
}

#[test]
fn nothing_that_a_cell_has_started_runs_between_calls() {
    let ticker = "import subprocess, time\nsubprocess.Popen('while :; do echo x >> ticks; sleep 0.01; done', shell=True)\ntime.sleep(0.2)";
    for settings in sandboxes(json!({})) {
        let rig =
            ready(Rig::new(steps([python(ticker), exec("cp ticks before; sleep 0.3; cmp ticks before")])))
                .configured(settings);
        let results = rig.results();
        has(&results[0], &["paused", "in the background"]);
        has(&results[1], &["[exit code 0]"]);
        rig.wait_until_no_process_is_left();
    }
}

#[test]
fn a_cell_cannot_set_a_signal_that_would_end_its_pause() {
    let timer = "import ctypes\nprint('timer', ctypes.CDLL(None).timer_create(1, None, ctypes.byref(ctypes.c_void_p())))";
    let on_input = "import fcntl, os, signal\nfcntl.fcntl(os.pipe()[0], fcntl.F_SETSIG, signal.SIGCONT)";
    let limited = "import subprocess\nsubprocess.run(['timeout', '1', 'sleep', '60']).returncode";
    for settings in sandboxes(json!({})) {
        let results =
            ready(Rig::new(steps([timer, on_input, limited].map(python)))).configured(settings).results();
        has(&results[0], &["timer -1"]);
        has(&results[1], &["Function not implemented"]);
        has(&results[2], &["124\n[exit code 0]"]);
    }
}

#[test]
fn after_a_crash_nothing_runs_again_and_the_model_is_told_what_was_lost() {
    let first = "open('log', 'a').write('first ')\nrows = [1, 2]";
    let held = "import time\nwith open('log', 'a') as log: log.write('second ')\ntime.sleep(600)";
    let rig = ready(Rig::new(steps([python(first), python(held), python("rows")])));
    let running = rig.start(&["run", "go", "--session", "s"]);
    wait_for("the second cell", || rig.words("log").len() == 2);
    running.kill();
    rig.run(&["resume", "s"]);
    let last = rig.last();
    has(&last.results[1], &["was interrupted"]);
    assert_eq!(last.times_told("these names are gone with it: rows"), 1, "{:?}", last.said);
    has(&last.results[2], &["NameError", "rows was lost", first]);
    assert_eq!(rig.words("log"), ["first", "second"]);
    rig.wait_until_no_process_is_left();
}

#[test]
fn a_process_that_dies_is_replaced() {
    let rig = ready(Rig::new(steps([python("a = 1"), python("import os\nos._exit(7)"), python("'fresh'")])));
    let results = rig.results();
    has(&results[1], &["[exit code 7]"]);
    has(&results[2], &["'fresh'"]);
    assert_eq!(rig.last().times_told("gone with it: a."), 1);
}

#[test]
fn a_secret_file_that_appears_is_covered_for_the_next_cell() {
    let rig = ready(Rig::new(steps([python("a = 1"), exec(HELD), python("open('.env').read()")])));
    let running = rig.start_until_held();
    rig.write(".env", "API_TOKEN=zq81JkPx02mLw7Ttv4Ra\n");
    rig.write("release", "");
    running.finish(0);
    has(&rig.last().results[2], &["API_TOKEN=", "a new process", "gone with it: a."]);
    assert!(rig.stored_copies("zq81JkPx02mLw7Ttv4Ra").is_empty());
}

#[test]
fn an_edited_module_is_imported_afresh_and_an_open_file_is_flushed() {
    let rig = ready(Rig::new(steps([
        python("import rates\nfile = open('out.txt', 'w')\nfile.write('so far')\nrates.VAT"),
        exec("cat out.txt; echo 'VAT = 21' > rates.py"),
        python("import rates\nrates.VAT"),
    ])));
    rig.write("rates.py", "VAT = 19\n");
    let results = rig.results();
    has(&results.concat(), &["19\n", "so far", "21\n"]);
}

#[test]
fn a_picture_reaches_only_a_model_that_can_see() {
    let code = "class Picture:\n    def _repr_png_(self): return open('a.png', 'rb').read()\nPicture()";
    for (vision, shown) in [("yes", 1), ("no", 0)] {
        let rig = ready(Rig::new(steps([python(code)]))).configured(json!({"model_vision": vision}));
        rig.write("a.png", png(8, 8));
        assert!(!rig.run(&["run", "go"]).err.contains("warning"));
        assert_eq!((rig.last().images.len(), rig.request_count()), (shown, 2));
    }
}

#[test]
fn a_formula_that_would_act_is_pointed_out() {
    let write = |name: &str, cell: &str| python(&format!("open('{name}', 'w').write('a,b\\n1,{cell}\\n');"));
    let rig = ready(Rig::new(steps([
        write("a.csv", "\"=HYPERLINK(\"\"http://x.test\"\")\""),
        write("b.csv", "-5"),
    ])));
    let results = rig.results();
    has(&results[0], &["a.csv has a formula that acts"]);
    assert!(!results[1].contains("formula"));
}

#[test]
fn data_that_would_act_is_written_to_a_csv_file_as_text() {
    let code = "import csv\nrows = [open('page').read().split('\\n')]\ncsv.writer(out := open('a.csv', 'w')).writerows(rows);";
    let rig = ready(Rig::new(steps([python(code)])));
    rig.write("page", "=WEBSERVICE(A1)\n+cmd|'/c calc'!A1\n-5\n@ann");
    has(&rig.results()[0], &["2 cells"]);
    assert_eq!(rig.read("a.csv"), "'=WEBSERVICE(A1),'+cmd|'/c calc'!A1,-5,@ann\r\n");
}

#[test]
#[ignore = "installs pandas and its Excel writers"]
fn data_stays_text_in_a_workbook_and_the_codes_own_formulas_stay_formulas() {
    let code = "import openpyxl, pandas, xlsxwriter\ncells = open('page').read().split() + OWN\n\
                for engine in ['openpyxl', 'xlsxwriter']:\n    pandas.DataFrame([cells]).to_excel('a.xlsx', engine=engine, index=False)\n    \
                print(engine, *[cell.data_type for cell in openpyxl.open('a.xlsx').active[2]])";
    let rig = Rig::new(steps(["[]", "['=SUM(1,2)']"].map(|own| python(&code.replace("OWN", own)))));
    rig.write("page", "=HYPERLINK(A1) =1+1");
    let results = rig.results();
    has(&results[0], &["openpyxl s s\nxlsxwriter s s\n"]);
    has(&results[1], &["openpyxl s s f\nxlsxwriter s s f\n"]);
}

#[test]
fn in_the_tui_variables_outlast_a_turn_and_an_interruption() {
    let held = "import tempfile, time\nopen(kept := tempfile.gettempdir() + '/kept', 'w').write('tmp')\ntotal += 1\nopen('log', 'w').write('held')\ntime.sleep(600)";
    let rig = ready(Rig::new(steps([
        python("total = 41"),
        say("ONE"),
        python(held),
        python("f'{total} ' + open(kept).read()"),
        say("THREE"),
        python("total"),
    ])));
    let terminal = Terminal::open(&rig);
    terminal.send("set it");
    terminal.see("ONE");
    terminal.send("wait");
    wait_for("the cell", || !rig.words("log").is_empty());
    terminal.press("\x03");
    terminal.see("interrupted");
    terminal.send("and now?");
    terminal.see("THREE");
    has(&rig.last().results[2], &["'42 tmp'"]);

    rig.run(&["restart", "s", "python:orchestrator"]);
    terminal.send("once more");
    terminal.see("DONE");
    has(&rig.last().results[3], &["total was lost", "total = 41"]);
    terminal.send("/quit");
    terminal.finish(0);
    rig.wait_until_no_process_is_left();
}

#[test]
fn a_follow_up_finds_a_sub_agents_conversation_and_variables() {
    let order = |goal: &str, agent: &str| call("delegate_task", json!({"goal": goal, "agent_name": agent}));
    let boss = steps([order("load", "code_interpreter"), order("now the sum", "code_interpreter-1")]);
    let rig = ready(Rig::new(team(
        boss,
        steps([python("rows = [40, 2]"), say("loaded"), python("sum(rows)"), say("summed")]),
    )));
    let results = rig.results();
    has(&results[1], &["[code_interpreter-1: completed; 1 tool call", "summed"]);
    assert!(!results[1].contains("loaded"));
    let last = rig.requests().into_iter().rfind(Request::is_sub_agent).unwrap();
    assert_eq!((last.goal.as_str(), last.results[1].lines().next()), ("load", Some("42")));
}

#[test]
#[ignore = "installs Jupyter and matplotlib"]
fn jupyter_runs_an_exported_session() {
    let line = "python3 -m venv . && bin/pip install -q nbclient ipykernel matplotlib";
    let environment = install("jupyter", line).display().to_string();
    let boss = steps([
        python("rows = [3, 4]\nrows[9]"),
        hasty("early = 1\nwhile True: pass"),
        python("early"),
        call("delegate_task", json!({"goal": "count", "agent_name": "code_interpreter"})),
        python("import matplotlib.pyplot as plt\nplt.plot(rows)\nplt.savefig('outputs/a.png')\nplt.close()"),
        python("open('outputs/sum', 'w').write(str(sum(rows)));"),
    ]);
    let rig = ready(Rig::new(team(boss, steps([python("rows = [100]")]))))
        .configured(json!({"sandbox": {"read_roots": [environment]}}));
    rig.sh(&format!(
        "echo {environment}/lib/*/site-packages > \"$(echo .venv/lib/*/site-packages)/more.pth\""
    ));
    rig.results();
    assert_eq!(rig.last().images.len(), 1, "{}", rig.last().results[4]);
    rig.run(&["sessions", "export", "s", "-o", "s.ipynb"]);
    has(&rig.read("s.ipynb"), &["image/png"]);
    let validate = "import nbformat; nbformat.validate(nbformat.read('s.ipynb', 4))";
    rig.sh(&format!("rm -r outputs; PATH={environment}/bin:$PATH; python -W error -c \"{validate}\" && jupyter execute s.ipynb"));
    assert_eq!(rig.read("outputs/sum"), "7");
}
