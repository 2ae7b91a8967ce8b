"""The settings of an operator under test, which the shell that runs pytest cannot change."""

from typing import Any

from pydantic_settings import BaseSettings, PydanticBaseSettingsSource

from ctrlfwk._manager.settings import Settings


class KeywordSettings(Settings):
    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], init_settings: PydanticBaseSettingsSource, *_: Any, **__: Any
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (init_settings,)
