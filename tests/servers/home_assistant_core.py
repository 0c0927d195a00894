"""Runs a real Home Assistant core. It is started with that core's Python, not with ours.

Arguments: a folder, a port, and `history` or `bare`. Once the core runs, the folder has the files
`ready` and `token`, of a user who is no administrator. The service `test.set` changes states.
The `hass` command would load the frontend and much else, so this uses the core's internals.
"""

import asyncio
import signal
import sys
from datetime import timedelta
from pathlib import Path

from homeassistant import auth, bootstrap, config_entries, core, loader
from homeassistant.components import http
from homeassistant.components.http.config import async_get_and_load_store
from homeassistant.helpers.recorder import async_initialize_recorder
from homeassistant.setup import async_setup_component


async def loopback(*_arguments, **_options):
    return "127.0.0.1"


async def set_up(folder, port, with_history):
    http.async_get_source_ip = loopback  # The original looks up a route to a public address.
    hass = core.HomeAssistant(str(folder))
    loader.async_setup(hass)
    hass.config.skip_pip = True
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await loader.async_get_custom_components(hass)
    await bootstrap.async_load_base_functionality(hass)
    hass.auth = await auth.auth_manager_from_config(hass, [{"type": "homeassistant"}], [])
    config = {"http": {"server_host": "127.0.0.1", "server_port": port}}
    config |= {"auth": {}, "websocket_api": {}}
    if with_history:
        async_initialize_recorder(hass)
        config |= {"recorder": {}, "history": {}}
    for name in config:
        assert await async_setup_component(hass, name, config), name
    return hass


async def make_token(hass):
    await hass.auth.async_create_user("Owner")  # The first user may do anything.
    user = await hass.auth.async_create_user("Tester", group_ids=["system-users"])
    assert not user.is_admin
    refresh_token = await hass.auth.async_create_refresh_token(
        user,
        client_name="Tests",
        token_type="long_lived_access_token",
        access_token_expiration=timedelta(days=1),
    )
    return hass.auth.async_create_access_token(refresh_token)


async def main(folder, port, with_history):
    hass = await set_up(folder, port, with_history)

    @core.callback
    def set_states(call):
        for entity_id, value, attributes in call.data["states"]:
            if value is None:
                hass.states.async_remove(entity_id)
            else:
                hass.states.async_set(entity_id, value, attributes)

    hass.services.async_register("test", "set", set_states)
    if not (folder / "token").exists():
        # Otherwise the core goes back to its default port after five minutes.
        await (await async_get_and_load_store(hass)).async_promote_pending()
        (folder / "token").write_text(await make_token(hass))
    await hass.async_start()
    stopped = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
    (folder / "ready").touch()
    await stopped.wait()
    await hass.async_stop()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "history"))
