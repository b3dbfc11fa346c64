"""Checks tiledet against a real Home Assistant and Mosquitto, all on the loopback address.

Home Assistant needs a Python of its own, 3.13.2 or later, and runs this file:

    python3.13 -m venv /tmp/ha
    /tmp/ha/bin/pip install --no-deps homeassistant==2026.2.3
    /tmp/ha/bin/pip install homeassistant==2026.2.3 paho-mqtt \\
        -c /tmp/ha/lib/python3.13/site-packages/homeassistant/package_constraints.txt
    /tmp/ha/bin/python tests/check_home_assistant.py VIDEO

`tiledet` and `mosquitto` must be on the PATH, and VIDEO must show several objects.
"""

import asyncio
import getpass
import json
import logging.handlers
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path
from unittest.mock import patch

import aiohttp
from homeassistant import auth, bootstrap, config_entries, core, loader
from homeassistant.core_config import async_process_ha_core_config
from homeassistant.helpers import entity_registry
from homeassistant.setup import async_setup_component

BLUEPRINT = Path(__file__).parents[1] / "configs/home-assistant-blueprint.yaml"
HOST = "127.0.0.1"
PATIENCE_S = 120
OUTAGE_S = 22
PHONE_DELAY_S = 2  # between a notification and the phone's fetching its picture
EVERYWHERE = [[0, 0], [1, 0], [1, 1], [0, 1]]
SWITCH, COUNT = "switch.yard_detection", "sensor.yard_all_count"


def find_free_port():
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


async def wait_until(condition):
    async with asyncio.timeout(PATIENCE_S):
        while not condition():
            await asyncio.sleep(0.1)


def run(stack, *command):
    process = stack.enter_context(subprocess.Popen(command))
    stack.callback(process.terminate)
    return process


async def start_home_assistant(folder, broker_port):
    (folder / "configuration.yaml").write_text("{}")
    (blueprints := folder / "blueprints/automation").mkdir(parents=True)
    shutil.copy(BLUEPRINT, blueprints)
    hass = core.HomeAssistant(str(folder))
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    await async_process_ha_core_config(hass, {"media_dirs": {"local": str(folder)}})
    hass.auth = await auth.auth_manager_from_config(hass, [], [])

    def automate(phone, **inputs):
        inputs |= {"events": ["event.yard_events"], "notify_action": f"notify.{phone}"}
        return {"alias": phone, "use_blueprint": {"path": BLUEPRINT.name, "input": inputs}}

    config = {
        "http": {"server_host": [HOST], "server_port": find_free_port()},
        "automation": [
            automate("anywhere"),
            automate("in_zones", zones=["lawn", "garden"], media_folder=str(folder)),
            automate("never", labels=["unicorn"]),
            automate("elk", labels=["elk"]),
            automate("elk_in_zones", labels=["elk"], zones=["lawn"]),
        ],
    }
    for component in ("homeassistant", "http", "mqtt", "automation"):
        assert await async_setup_component(hass, component, config), component
    await hass.async_start()
    flows = hass.config_entries.flow
    form = await flows.async_init("mqtt", context={"source": "user"})
    await flows.async_configure(form["flow_id"], {"broker": HOST, "port": broker_port})
    return hass


async def check(hass, daemon, folder, start_daemon, interrupt_broker):
    from homeassistant.components import image, mqtt

    notes, announced = {phone: [] for phone in ("anywhere", "in_zones", "never", "elk", "elk_in_zones")}, {}

    async def notify(call):
        notes[call.service].append(note := dict(call.data["data"]))
        await asyncio.sleep(PHONE_DELAY_S)
        kind, _, name = note.get("image", "").partition("/media/local/")
        if name:
            note["picture"] = await asyncio.to_thread((folder / name).read_bytes)
        else:
            note["picture"] = kind and (await image.async_get_image(hass, kind.rpartition("/")[2])).content

    async def hear(message):
        announced[message.topic] = json.loads(message.payload)["unique_id"] if message.payload else None

    def state_of(entity):
        return getattr(hass.states.get(entity), "state", None)

    async def ask(method, path, body=None):
        async with daemon.request(method, path, json=body) as answer:
            return await (answer.json() if answer.content_type == "application/json" else answer.read())

    async def switch(word):
        await hass.services.async_call("switch", f"turn_{word}", {"entity_id": SWITCH}, blocking=True)
        await wait_until(lambda: state_of(SWITCH) == word)
        assert (await ask("GET", "/api/cameras"))[0]["enabled"] == (word == "on")

    for phone in notes:
        hass.services.async_register("notify", phone, notify)
    await mqtt.async_wait_for_mqtt_client(hass)
    await mqtt.async_subscribe(hass, "homeassistant/+/+/+/config", hear)
    start_daemon()
    await wait_until(lambda: len(notes["anywhere"]) >= 3 and len(notes["in_zones"]) >= 3)
    known = {entry.unique_id for entry in entity_registry.async_get(hass).entities.values()}
    assert set(announced.values()) <= known
    print(f"Home Assistant accepts all {len(announced)} entities.")

    await ask("PUT", "/api/cameras/yard/zones/pond", {"points": EVERYWHERE})
    await wait_until(lambda: (state_of("sensor.yard_pond_all_count") or "").isdecimal())
    await ask("DELETE", "/api/cameras/yard/zones/pond")
    await wait_until(lambda: state_of("sensor.yard_pond_all_count") is None)
    print("A zone that is added and deleted over HTTP comes and goes.")

    await interrupt_broker()
    await wait_until(lambda: (state_of(COUNT) or "").isdecimal())
    await asyncio.sleep(OUTAGE_S)  # longer than the daemon waits for its listeners
    print(f"The broker was away for {OUTAGE_S} s.")

    await switch("off")
    await wait_until(lambda: state_of(COUNT) == "unavailable")
    await switch("on")
    await wait_until(lambda: state_of(COUNT).isdecimal())
    await switch("off")
    print("The switch works, and a camera that is off is unavailable, not empty.")

    await wait_until(lambda: state_of(COUNT) == "unavailable")  # so every event has come
    await hass.async_block_till_done()
    arrivals = [event for event in await ask("GET", "/api/events") if event["event_type"] == "arrival"]
    for phone, in_zone in (("anywhere", False), ("in_zones", True)):
        firsts = {e["object_id"]: e for e in reversed(arrivals) if (e["zone"] is not None) == in_zone}
        await wait_until(lambda phone=phone: all("picture" in note for note in notes[phone]))
        tags = sorted(note["tag"] for note in notes[phone])
        assert tags == sorted(firsts), (phone, tags, sorted(firsts))
        for note in notes[phone]:
            path = f"/api/objects/{note['tag']}/snapshot.jpg?at={firsts[note['tag']]['timestamp']}"
            assert note["picture"] == await ask("GET", path), (phone, note["tag"])
        print(f"Blueprint, {phone}: each of {len(firsts)} visits had one notification, with its picture.")
    assert not notes["never"]

    # The same arrival twice, as after a broken connection, and then an outage.
    before, repeated = len(notes["anywhere"]), json.dumps(arrivals[0] | {"object_id": "repeated"})
    steps = [("yard/events", repeated), ("yard/events", repeated)]
    for topic, payload in [*steps, ("availability", "offline"), ("availability", "online")]:
        await mqtt.async_publish(hass, f"tiledet/check/{topic}", payload, qos=1)
    await asyncio.sleep(2 * PHONE_DELAY_S)
    assert len(notes["anywhere"]) == before + 1
    print("Neither a repeated event nor an outage alerts again.")

    # A mover crosses the lawn, is named beside it, and comes back twice. Another is named on the lawn.
    before = {phone: len(notes[phone]) for phone in notes}
    for step, (visit, kind, label, zones, earlier, earlier_named) in enumerate(
        [
            ("first", "arrival", "mover", [None, "lawn"], [], []),
            ("first", "naming", "elk", [None], ["lawn"], []),
            ("first", "arrival", "elk", ["lawn"], ["lawn"], []),
            ("first", "arrival", "elk", ["lawn"], ["lawn"], ["lawn"]),
            ("second", "arrival", "mover", [None, "lawn"], [], []),
            ("second", "naming", "elk", [None, "lawn"], ["lawn"], []),
        ],
        1,
    ):
        moment = {"object_id": visit, "timestamp": arrivals[0]["timestamp"] + step}
        facts = {
            "zones": [*filter(None, zones)],
            "earlier_zones": earlier,
            "earlier_named_zones": earlier_named,
        }
        await mqtt.async_publish(
            hass, f"tiledet/check/yard/arrivals/{step}", json.dumps(moment | facts), qos=1
        )
        for zone in zones:
            event = arrivals[0] | moment | {"event_type": kind, "label": label, "zone": zone}
            await mqtt.async_publish(hass, "tiledet/check/yard/events", json.dumps(event), qos=1)
    await asyncio.sleep(2 * PHONE_DELAY_S)
    for phone in notes.keys() - {"never"}:
        assert [note["tag"] for note in notes[phone][before[phone] :]] == ["first", "second"], phone
    print("A mover that is named alerts once, whether or not movers do.")


async def main(video):
    complaints = logging.handlers.BufferingHandler(sys.maxsize)
    complaints.setLevel(logging.WARNING)
    logging.basicConfig(handlers=[complaints, logging.StreamHandler()])
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker_port, http_port = find_free_port(), find_free_port()
        (folder / "mosquitto.conf").write_text(
            f"user {getpass.getuser()}\nlistener {broker_port} {HOST}\nallow_anonymous true\nlog_type error\n"
        )
        (folder / "tiledet.toml").write_text(f"""
            detector = {{ device = "cpu", threads = 1 }}
            http.listen = "{HOST}:{http_port}"
            record.directory = "recordings"
            mqtt = {{ host = "{HOST}", port = {broker_port}, node = "check", commands = true }}
            [cameras.yard]
            source = {json.dumps(str(video.resolve()))}
            max_fps = 2
            zones = {{ lawn.points = {EVERYWHERE}, garden.points = {EVERYWHERE} }}""")
        broker = run(stack, "mosquitto", "-c", folder / "mosquitto.conf")

        async def interrupt_broker():
            broker.kill()
            await asyncio.sleep(OUTAGE_S)
            run(stack, *broker.args)

        # Or Home Assistant would aim a socket at the internet to learn its own address.
        stack.enter_context(
            patch("homeassistant.components.network.util.async_get_source_ip", lambda _: HOST)
        )
        hass = await start_home_assistant(folder, broker_port)
        stack.push_async_callback(hass.async_stop, force=True)
        session = aiohttp.ClientSession(f"http://{HOST}:{http_port}", raise_for_status=True)
        daemon = await stack.enter_async_context(session)
        await check(
            hass,
            daemon,
            folder,
            lambda: run(stack, "tiledet", "serve", folder / "tiledet.toml"),
            interrupt_broker,
        )
        ours = ("mqtt", "automation", "template", "blueprint", "image")
        said = [each for each in complaints.buffer if any(word in each.name for word in ours)]
        said = [each for each in said if each.name != "homeassistant.components.mqtt.client"]  # the outage
        # Its own birth message may meet the outage too.
        said = [each.getMessage() for each in said if "not currently connected" not in each.getMessage()]
        assert not said, said
    print("All is well.")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    asyncio.run(main(Path(sys.argv[1])))
