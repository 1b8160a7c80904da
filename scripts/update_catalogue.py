#!/usr/bin/env python3
"""Write the bundled catalogue of prices and windows from the installed genai-prices package.

usage: update_catalogue.py
needs: pip install --upgrade genai-prices
"""

import json
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent.parent / "src/config/catalogue"
# The keys are those of `SERVICES` in that folder, and the values are the package's names for them.
SERVICES = {
    "amazon-bedrock": "aws",
    "anthropic": "anthropic",
    "azure": "azure",
    "cerebras": "cerebras",
    "deepseek": "deepseek",
    "fireworks-ai": "fireworks",
    "google": "google",
    "groq": "groq",
    "minimax": "minimax",
    "mistral": "mistral",
    "moonshotai": "moonshotai",
    "openai": "openai",
    "togetherai": "together",
    "xai": "x-ai",
    "zai": "zai",
}
RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
}
NOT_FOR_CHAT = ("embed", "tts", "whisper", "audio", "realtime", "image", "-live", "voice", "guard", "transcribe")
TODAY = datetime.now(UTC).date()


def rates(prices: Any, input_tokens: int) -> dict[str, Any]:
    """Return the rates of a request of this size."""
    found = {}
    for name, attribute in RATES.items():
        price = getattr(prices, attribute, None)
        if price is not None and hasattr(price, "tiers"):
            price = [price.base, *(tier.price for tier in price.tiers if input_tokens > tier.start)][-1]
        if price is not None:
            found[name] = float(price)
    return found


def tariff(prices: Any, condition: Any) -> dict[str, Any]:
    """Return one set of rates, with its tiers and the time at which it applies."""
    found = rates(prices, 0)
    tiers = (getattr(getattr(prices, attribute, None), "tiers", []) for attribute in RATES.values())
    if starts := sorted({tier.start for each in tiers for tier in each}):
        found["tiers"] = [{"above": start, **rates(prices, start + 1)} for start in starts]
    if hasattr(condition, "start_date"):
        found["from"] = condition.start_date.isoformat()
    elif condition is not None:
        found["hours"] = [f"{time:%H:%M}" for time in (condition.start_time, condition.end_time)]
    return found


def tariffs(model: Any) -> list[dict[str, Any]]:
    """Return the tariffs that apply today or later. Of those that apply at one time, the last wins."""
    if not isinstance(model.prices, list):
        return [tariff(model.prices, None)]
    found: list[dict[str, Any]] = []
    for each in (tariff(conditional.prices, conditional.constraint) for conditional in model.prices):
        if "hours" not in each and each.get("from", "") <= TODAY.isoformat():
            each.pop("from", None)
            found.clear()
        found.append(each)
    return found


def literals(clause: Any) -> Iterator[str]:
    """Yield the texts in a rule for matching names."""
    if isinstance(clause, str):
        yield clause
    elif isinstance(clause, list):
        for item in clause:
            yield from literals(item)
    elif is_dataclass(clause):
        for field in fields(clause):
            if field.name != "regex":
                yield from literals(getattr(clause, field.name))


def entries(provider: Any) -> Iterator[dict[str, Any]]:
    """Yield the provider's models that can hold a conversation, each with the names that lead to it."""
    for model in provider.models:
        names = sorted({name.lower().strip("/") for name in [model.id, *literals(model.match)]})
        names = [name for name in names if provider.find_model(name) is model]
        prices = tariffs(model)
        is_priced = all("input" in each and "output" in each for each in prices)
        if names and is_priced and not any(word in model.id for word in NOT_FOR_CHAT):
            yield {"names": names, "window": model.context_window, "tariffs": prices}


def main() -> None:
    providers = {provider.id: provider for provider in import_module("genai_prices.data").providers}
    services = []
    for service, name in SERVICES.items():
        lines = ",\n".join(json.dumps(entry, separators=(",", ":")) for entry in entries(providers[name]))
        services.append(f'"{service}":[\n{lines}\n]')
    package = metadata.distribution("genai-prices")
    head = f'"date":"{TODAY}","source":"genai-prices {package.version}"'
    (FOLDER / "models.json").write_text("{" + head + ',"services":{\n' + ",\n".join(services) + "\n}}\n")
    (FOLDER / "LICENSE").write_text(package.read_text("licenses/LICENSE") or "")


if __name__ == "__main__":
    main()
