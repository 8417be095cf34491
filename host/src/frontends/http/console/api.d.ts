// The parts of the API's answers that the console reads. `/openapi.json` describes them in full.

declare namespace Api {
  interface Token {
    name: string;
    role: string;
    budget: number | null;
    budgetTokens: number | null;
    budgetPeriod: "day" | "week" | "month" | "total";
    spent: { cost: number; tokens: number } | null;
  }

  interface Turn {
    id: string;
    session: string;
    token: string;
    state: string;
    lastEventId: number;
    requests: Event[];
  }

  interface Approval {
    type: "approval";
    request: number;
    tool: string;
    summary: string;
    details: unknown;
    needsAdmin: boolean;
    forSession?: string;
  }

  interface Questions {
    type: "question";
    request: number;
    questions: Question[];
  }

  interface Question {
    id: string;
    question: string;
    options: { label: string; description: string }[];
    isOther: boolean;
    isSecret: boolean;
  }

  /** The server has further types, which the console ignores. */
  type Event =
    | Approval
    | Questions
    | { type: "text" | "progress" | "notice"; text: string }
    | { type: "supersede"; withdrawn: string }
    | { type: "attempt"; model: string }
    | { type: "fallback"; message: string }
    | { type: "tool_start"; name: string; args: unknown }
    | { type: "gap" }
    | { type: "result"; status: string; error?: { message: string } };

  interface Session {
    key: string;
    title?: string | null;
    agent: string;
    model: string;
    turns: number;
    updated: string;
  }

  interface Hit {
    session: string;
    message: number;
    turn: number;
    role: string;
    created: string;
    snippet: string;
  }

  interface Transcript {
    session: Session;
    turns: StoredTurn[];
    messages: Message[];
    next: number | null;
  }

  interface StoredTurn {
    id: number;
    generation: number;
    token: string;
    model: string;
    status: string;
    error: { message: string } | null;
    cost: number | null;
    started: string;
    media: { path: string; mime: string }[];
    notices?: string[];
    rewrites?: { id: string; args: unknown }[];
    approvals: { tool: string; summary: string; outcome: string | null; by: string | null }[];
  }

  interface Message {
    id: number;
    turn: number;
    role: string;
    text: string;
    imageCount: number;
    toolCalls?: ToolCall[];
    toolCallId?: string | null;
    isError?: boolean;
  }

  interface ToolCall {
    id: string;
    name: string;
    args: unknown;
  }

  interface Plugin {
    id: string;
    version: string | null;
    state: string;
    reason: string | null;
  }

  interface Totals {
    turns: number;
    inputTokens: number;
    outputTokens: number;
    cost: number;
    unpricedTokens: number;
  }

  interface Usage {
    rows: (Totals & { name: string })[];
    total: Totals;
  }
}
