import asyncio

from hashfed_server.flower.pending import PendingMessages


async def waiting(pending, node):
    wait = asyncio.create_task(pending.wait(node, 60))
    await asyncio.sleep(0.01)
    return wait


def test_a_poll_waits_for_a_message_to_its_own_node_and_each_message_lets_one_poll_through():
    async def scenario():
        pending = PendingMessages()
        first, other = await waiting(pending, 1), await waiting(pending, 2)
        assert not first.done()
        await asyncio.to_thread(pending.add, 1)
        pending.add(1)
        assert await first and not other.done()
        pending.take(1)
        assert await pending.wait(1, 60)
        pending.take(1)
        assert not (await waiting(pending, 1)).done()

    asyncio.run(scenario())


def test_a_poll_that_is_replaced_or_ended_takes_nothing_and_one_that_timed_out_does_no_harm():
    async def scenario():
        pending = PendingMessages()
        old, new = await waiting(pending, 1), await waiting(pending, 1)
        assert await old is False and not new.done()
        pending.end_wait(1)
        assert await new is False
        assert await pending.wait(1, 0.01)

    asyncio.run(scenario())
    pending = PendingMessages()
    asyncio.run(pending.wait(1, 0.01))
    pending.add(1)
    assert asyncio.run(asyncio.wait_for(pending.wait(1, 60), 5))
