// The parts of the API's answers that the dashboard reads. `/openapi.json` describes them in full.

/** What a page gets. The signal is aborted when the user leaves the page. */
interface View {
  root: HTMLElement;
  signal: AbortSignal;
  /** The parts of the address after the page's name. */
  path: string[];
  query: URLSearchParams;
  server: Server;
}

type Child = Node | string | false | null | undefined;

interface Page<T> { items: T[]; next_cursor: string | null }
interface Server { version: string; workspaces: string[]; token: string; scopes: string[] }
interface Spent { steps: number; input_tokens: number; output_tokens: number; cost_usd: number; unpriced_calls: number }
interface UsageGroup extends Spent { name: string }
interface Usage { by_day: UsageGroup[]; by_model: UsageGroup[]; by_job: UsageGroup[] }
interface Agent { name: string; description: string }

interface InboxBase { id: string; session: string; title: string; workspace: string; agent: string; asked: string; text: string }
interface Approval extends InboxBase { kind: "approval"; tool: string; reason: string; always_allows: string[] }
interface Question extends InboxBase { kind: "question"; choices: string[]; multi_select: boolean }
type InboxItem = Approval | Question;

interface Session { id: string; status: string; title: string; workspace: string; updated: string; snippet?: string }
interface SessionDetails extends Session {
  answer: string;
  answer_html: string;
  answer_files: string[];
  warnings: string[];
  reason: string | null;
  at_limit: boolean;
  cost: Spent;
}

interface FileChange { path: string; kind: string; added: number; removed: number; diff?: string }
interface Undone { turn: number | null; gap: string | null; files: { path: string; action: string; reason?: string }[] }
interface SessionReport {
  reason: string | null;
  caveats: string[];
  branch?: string;
  unmerged_branches?: string[];
  files: FileChange[];
  commands: { command: string; ok: boolean | null }[];
  checks: { command: string; ok: boolean; after_last_edit: boolean }[];
  sources: { url: string; failure?: string }[];
  approvals: { action: string; approved: boolean | null }[];
  unknown_effects: { tool: string; summary: string }[];
  cost: Spent;
  duration_ms: number;
}

type SessionEvent = { agent?: string; at: number } & (
  | { type: "prompt" | "interjection" | "text_delta" | "thinking" | "status" | "warning" | "reminder"; text: string }
  | { type: "text"; text: string; html: string }
  | { type: "tool_started"; call: string; tool: string; summary: string }
  | { type: "tool_output"; call: string; text: string }
  | { type: "tool_finished"; call: string; tool: string; ok: boolean; output: string; changes?: FileChange[] }
  | { type: "delegation_started"; sub_agent: string; goal: string }
  | { type: "delegation_finished"; sub_agent: string; status: string }
  | { type: "question"; question: string }
  | { type: "approval_requested"; tool: string; reason: string }
  | { type: "approval_decided"; approved: boolean; note?: string }
  | { type: "retrying" | "actor_restarted"; reason: string }
  | { type: "model_changed"; to: string; reason: string }
  | { type: "verified"; command: string; ok: boolean }
  | { type: "job_started"; command: string }
  | { type: "job_ended"; command: string; end: string }
  | { type: "hook_finished"; event: string; reason?: string; message?: string; failure?: string }
  | { type: "committed"; branch: string }
  | { type: "undone"; count: number }
  | { type: "compacted" | "sent_back" | "rate_limited" }
  | { type: "finished" | "turn_ended"; status: string; stopped_by?: string; reason?: string; caveats?: string[]; spent?: Spent; work?: { duration_ms: number } }
);

interface Job {
  id: string;
  name: string;
  prompt: string;
  schedule: string;
  timezone: string;
  state: string;
  next_run: string | null;
  last_status: string | null;
  workspace: string;
  agent: string | null;
  worktree: boolean;
  if_changed: string | null;
  each: string | null;
  deliver_to: string[];
}
interface JobDetails extends Job { next_runs: string[] }
interface Run {
  status: string;
  planned: string;
  count: number;
  manual: boolean;
  item: string | null;
  reason: string | null;
  session: string | null;
  deliveries: { to: string; status: string; error: string | null }[];
}

interface Note { name: string; title: string; snippet: string; tags: string[]; updated: string }
interface NoteDetails extends Note { html: string; sources: string[]; backlinks: string[] }
interface Skill { name: string; description: string; path: string; scope: string; verified: boolean }
interface SkillDetails extends Skill { html: string; commands: string[] }
