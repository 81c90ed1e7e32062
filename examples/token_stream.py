"""Streams of tokens, several at a time. Each reply is one frame, with its time to the first token and its pace.

Sleeping stands in for the model.

    edgevitals agent &
    python examples/token_stream.py --frames 20
"""

import argparse
import asyncio

import edgevitals as ev


@ev.pipeline("assistant", model_version="w4a16")
async def reply(prompt):
    ev.current_frame().set(prompt_words=len(prompt.split()))
    with ev.stage("prefill"):
        await asyncio.sleep(0.15)
    for token in ("The", " belt", " on", " line", " seven", " is", " running", "."):
        with ev.stage("decode"):
            await asyncio.sleep(0.04)
        yield token


async def converse(turns):
    async with turns:
        print("".join([token async for token in reply("Is the belt running?")]))


async def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--frames", type=int, default=20)
    turns = asyncio.Semaphore(3)
    await asyncio.gather(*(converse(turns) for _ in range(parser.parse_args().frames)))


if __name__ == "__main__":
    asyncio.run(main())
