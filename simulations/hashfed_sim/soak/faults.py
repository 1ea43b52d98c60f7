"""What goes wrong in the soak. Each function causes one fault, mends it as the manual says, and names it."""

import shutil
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil

from hashfed.errors import HashfedError
from hashfed.runtime.locks import locked
from hashfed_client import upkeep as owner_upkeep
from hashfed_client.detail.refreshing import details_are_stale
from hashfed_client.folder import OwnerFolder
from hashfed_client.identity import ShutOutError
from hashfed_client.link.broker import BrokerLink
from hashfed_client.link.gateway import join
from hashfed_client.link.publishing import publish
from hashfed_client.store.collection import Collection
from hashfed_client.store.space import received_space
from hashfed_server import upkeep
from hashfed_server.folder import CoordinatorFolder
from hashfed_sim.local import ADDED_BROKER, COORDINATOR, wait_for, write_owner
from hashfed_sim.soak.world import OWNERS, PATIENCE_SECONDS, World

# Each part that runs under the coordinator, and the words that mark its command line.
_PARTS = {"broker": "broker.service", "Flower": "flower.superlink"}
_VICTIMS = [COORDINATOR, *_PARTS, "broker", *OWNERS]
_POSTGRES = "PostgreSQL"
_TRAINING = "hashfed_client.training.job"


def kill(world: World) -> str:
    """Change every owner's items, and strike while the changes travel."""
    federation, server = world.federation, world.server
    victim = world.random.choice(_VICTIMS + [ADDED_BROKER, _POSTGRES] * (2 if server else 0))
    coordinator, struck = federation.parties[COORDINATOR], [victim]

    def strike() -> None:
        if server and victim == _POSTGRES:
            server.kill()
        elif victim not in _PARTS:
            is_training = federation.parties[victim].descendant(_TRAINING)
            struck[0] = victim if victim not in OWNERS else "owner, training" if is_training else "owner"
            federation.kill(victim)
        elif process := coordinator.descendant(_PARTS[victim]):
            with suppress(psutil.NoSuchProcess):
                process.kill()

    if victim == _POSTGRES:
        # It cannot start without its database either.
        federation.wait(lambda: " is ready " in federation.parties[ADDED_BROKER].log(), "the added broker")
    if victim in (*_PARTS, _POSTGRES):
        # A part that keeps dying before it is ready rightly stops the coordinator.
        federation.wait(lambda: federation.answers("/readyz"), "the coordinator", PATIENCE_SECONDS)
    for name in OWNERS:
        world.change(name)
    (timer := threading.Timer(world.random.uniform(0, 0.4), strike)).start()
    # Half of the changes are delivered as `owner add` does it, and half are left to `owner run`.
    for name in OWNERS:
        if world.random.random() < 0.5:
            world.use(name)
            world.deliver(name)
    timer.join()
    if server and victim == _POSTGRES:
        time.sleep(world.random.uniform(0, 3))
        server.start()
    elif victim not in _PARTS:
        federation.start(victim)
    return struck[0]


def cut_settings(world: World) -> str:
    folder = world.federation.owners["holder"]
    whole = (file := folder.config_file).read_bytes()
    file.write_bytes(whole[: world.random.randrange(whole.index(b"detail:"), len(whole))])
    time.sleep(1.5)
    world.deliver("holder")
    world.check_safety()
    file.write_bytes(whole)

    def has_its_model() -> bool:
        with locked(folder.train_lock):
            return not details_are_stale(folder, Collection(folder))

    # A name that is cut short names another model, and adds are refused until the codes are made again.
    world.federation.wait(has_its_model, "the holder's detail codes", PATIENCE_SECONDS)
    return "Settings cut short"


def empty_collection(world: World) -> str:
    federation, name = world.federation, world.random.choice(list(OWNERS))
    folder, backup = federation.owners[name], _fresh(world, "backup.zip")
    federation.kill(name)
    owner_upkeep.back_up(folder.path, backup)
    folder.collection_file.write_bytes(b"")
    party = federation.start(name)
    wait_for(lambda: party.poll() is not None or world.failures, "the owner to stop", {}, PATIENCE_SECONDS)
    if "Restore a backup" not in party.log():
        world.failures.append(f"{name}: it did not name the way back from an empty collection.")
    federation.kill(name)
    shutil.rmtree(folder.state)
    owner_upkeep.restore(backup, folder.path)
    federation.start(name)
    return "Collection emptied"


def copy_folder(world: World) -> str:
    name = world.random.choice(list(OWNERS))
    folder, backup = world.federation.owners[name], _fresh(world, "backup.zip")
    owner_upkeep.back_up(folder.path, backup)
    shutil.unpack_archive(backup, copied := _fresh(world, "copy"))
    world.change(name)
    world.deliver(name)
    copy = OwnerFolder(copied)
    (collection := Collection(copy)).remove([item_id for _, item_id in list(world.models[name].codes)[:50]])
    with closing(BrokerLink(copy)) as link, suppress(ShutOutError):
        publish(copy, collection, link)
        world.failures.append(f"{name}: a copy of its folder that had gone its own way was let through.")
    return "Folder copied"


def restore_coordinator(world: World) -> str:
    federation, backup = world.federation, _fresh(world, "backup.zip")
    path, count = federation.coordinator.path, len(federation.coordinator.roster.space().classes)
    upkeep.back_up(path, backup)
    for _ in range(2):
        later = federation.coordinator.roster.revise(
            lambda s: s.add_classes(f"added {len(s.classes)}"), "added"
        )
    owners = federation.owners.values()
    federation.wait(
        lambda: all(received_space(one) == later for one in owners), "the classes", PATIENCE_SECONDS
    )
    for name in OWNERS:
        world.change(name)
    federation.kill(COORDINATOR)
    shutil.rmtree(federation.coordinator.state)
    if world.server:
        federation.kill(ADDED_BROKER)
        with world.server.connect(federation.coordinator.database.name) as connection:
            connection.execute("DROP SCHEMA hashfed_coordinator, hashfed_codes CASCADE")
    upkeep.restore(backup, path)
    federation.coordinator = CoordinatorFolder(path)
    if world.random.random() < 0.5:
        federation.coordinator.roster.revise(lambda space: space.add_classes(later.classes[count:]), "again")
    federation.serve()
    if world.server:
        federation.start(ADDED_BROKER)
    return "Coordinator restored from before two classes"


def leave(world: World) -> str:
    federation, is_revoked = world.federation, world.random.random() < 0.5
    folder, party = federation.owners["second"], federation.parties.pop("second")
    if is_revoked:
        federation.coordinator.revoke("second")
    else:
        with closing(BrokerLink(folder)) as link:
            link.leave()
    wait_for(lambda: party.poll() is not None, "the owner to stop", {}, PATIENCE_SECONDS)
    party.stop()
    if world.on_brokers_disk(b"second 1"):
        world.failures.append("second: its ids stayed in the broker's files.")
    join(folder, federation.coordinator.invite("second"))
    federation.start("second")
    return "Owner revoked" if is_revoked else "Owner left"


def switch_detail(world: World) -> str:
    federation, settings = world.federation, OWNERS["first"]
    folder = federation.owners["first"]
    codes = [item.detail for item in Collection(folder).items() if item.detail][::40]
    write_owner(folder.path, {key: value for key, value in settings.items() if key != "detail"})
    try:
        federation.wait(lambda: not any(map(world.on_brokers_disk, codes)), "the erasure", 60)
    except HashfedError:
        world.failures.append("first: its detail codes stayed in the broker's files.")
    write_owner(folder.path, settings)
    try:
        federation.wait(Collection(folder).detail_record, "the detail codes", 120)
    except HashfedError:
        world.failures.append("first: its detail codes did not come back with the setting.")
    return "Detail turned off and on"


ACCIDENTS = (cut_settings, empty_collection, copy_folder, restore_coordinator, leave, switch_detail)


def _fresh(world: World, name: str) -> Path:
    shutil.rmtree(path := world.federation.root / name, ignore_errors=True)
    path.unlink(missing_ok=True)
    return path
