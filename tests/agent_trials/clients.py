"""How to set up each real client for the scripted model, and what its tools are called."""

from collections.abc import Callable
from typing import NamedTuple

import tomlkit
from support import write

from model import Call

KEY = "dummy"
_CHOICES = [{"label": side, "description": "That bank"} for side in ("Left", "Right")]
_QUESTION = {"question": "Which bank?", "header": "Bank", "options": _CHOICES}


class Client(NamedTuple):
    package: str
    program: str
    """Its path in `node_modules`."""
    set_up: Callable
    """Writes its settings in a home, and returns its environment."""
    options: list
    one_turn: list
    """The options that come before a prompt, for a single turn with no screen."""
    ready: str
    """What its screen shows when it takes a prompt."""
    shows_permission: bool
    write: Callable
    run: Callable
    ask: Call


def _claude(home, project, url):
    trusted = {str(project): {"hasTrustDialogAccepted": True}}
    write(home / ".claude.json", {"hasCompletedOnboarding": True, "projects": trusted})
    write(home / ".claude/settings.json", {"permissions": {"defaultMode": "acceptEdits"}})
    return {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_AUTH_TOKEN": KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_TMPDIR": str(home),
    }


def _codex(home, project, url):
    provider = {"name": "trial", "base_url": f"{url}/v1", "env_key": "KEY", "wire_api": "responses"}
    settings = {
        "model": "gpt-5.5",
        "model_provider": "trial",
        "sandbox_mode": "workspace-write",
        "check_for_update_on_startup": False,
        "analytics": {"enabled": False},
        "features": {"default_mode_request_user_input": True, "plugins": False, "apps": False},
        "model_providers": {"trial": provider},
        "projects": {str(project): {"trust_level": "trusted"}},
    }
    write(home / ".codex/config.toml", tomlkit.dumps(settings))
    return {"KEY": KEY}


def _gemini(home, project, url):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
    }
    write(home / ".gemini/settings.json", settings)
    write(home / ".gemini/trustedFolders.json", {str(project): "TRUST_FOLDER"})
    return {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": url}


def _opencode(home, project, url):
    options = {"baseURL": f"{url}/v1", "apiKey": KEY}
    provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"one": {}}}
    settings = {
        "model": "trial/one",
        "provider": {"trial": provider},
        "enabled_providers": ["trial"],
        "permission": {"bash": "ask"},
    }
    write(home / ".config/opencode/opencode.json", settings)
    off = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
    return {f"OPENCODE_DISABLE_{name}": "1" for name in off}


_ESCALATED = {"sandbox_permissions": "require_escalated", "justification": "Go on?", "login": False}

CLIENTS = {
    "claude": Client(
        package="@anthropic-ai/claude-code@2.1.358",
        program="@anthropic-ai/claude-code-linux-x64/claude",
        set_up=_claude,
        options=[],
        one_turn=["-p"],
        ready="accept edits on",
        shows_permission=True,
        write=lambda path: Call("Write", {"file_path": path, "content": "Dug.\n"}),
        run=lambda command: Call("Bash", {"command": command}),
        ask=Call("AskUserQuestion", {"questions": [_QUESTION | {"multiSelect": False}]}),
    ),
    "codex": Client(
        package="@openai/codex@0.177.3",
        program=".bin/codex",
        set_up=_codex,
        options=["--no-daemon"],
        one_turn=["exec"],
        ready="Ask Codex",
        shows_permission=False,
        write=lambda path: Call(
            "apply_patch", f"*** Begin Patch\n*** Add File: {path}\n+Dug.\n*** End Patch\n"
        ),
        run=lambda command: Call("exec_command", {"cmd": command, **_ESCALATED}),
        ask=Call("request_user_input", {"questions": [_QUESTION | {"id": "bank"}]}),
    ),
    "gemini": Client(
        package="@google/gemini-cli@0.72.0",
        program=".bin/gemini",
        set_up=_gemini,
        options=["--model=gemini-2.5-pro", "--approval-mode=auto_edit"],
        one_turn=["--model=gemini-2.5-pro", "--approval-mode=auto_edit", "-p"],
        ready="Type your message",
        shows_permission=False,
        write=lambda path: Call("write_file", {"file_path": path, "content": "Dug.\n"}),
        run=lambda command: Call("run_shell_command", {"command": command}),
        ask=Call("ask_user", {"questions": [_QUESTION | {"type": "choice"}]}),
    ),
    "opencode": Client(
        package="opencode-ai@1.19.5",
        program="opencode-linux-x64/bin/opencode",
        set_up=_opencode,
        options=[],
        one_turn=["run"],
        ready="Ask anything",
        shows_permission=True,
        write=lambda path: Call("write", {"filePath": path, "content": "Dug.\n"}),
        run=lambda command: Call("bash", {"command": command, "description": "Wait"}),
        ask=Call("question", {"questions": [_QUESTION]}),
    ),
}
