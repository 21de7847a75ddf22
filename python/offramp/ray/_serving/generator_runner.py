"""What a replica does with a generator, whose own thread merges the requests into one batch."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from offramp._core import Error
from offramp._generator import Generator, Token, TokenStream
from offramp.ray._health import Health
from offramp.ray._serving.prompts import Piece, Prompt
from offramp.ray._serving.runners import Runner
from offramp.ray._serving.text import Text

# Longer text is refused before the tokenizer spends seconds on it.
_MOST_CHARACTERS_A_TOKEN = 32


class GeneratorRunner(Runner):
    def __init__(self, generator: Generator, tokenizer: str | None) -> None:
        super().__init__(Health())
        self._generator = generator
        self._tokenizer: Any = None
        self._decode: Callable[[list[int]], str] = lambda _: ""
        if tokenizer is not None:
            from tokenizers import Tokenizer

            self._tokenizer = Tokenizer.from_str(tokenizer)
            self._tokenizer.no_padding()
            self._tokenizer.no_truncation()
            self._decode = self._tokenizer.decode

    async def gauges(self) -> dict[str, int]:
        return (await self.apply(lambda: self._generator.usage))._asdict()

    async def generate(self, prompt: Prompt, streams: bool) -> AsyncIterator[list[Piece]]:
        """Gives all the pieces that have come since the last time, or else the whole as one."""
        loop = asyncio.get_running_loop()
        arrivals: asyncio.Queue[Piece | Exception] = asyncio.Queue()

        def read(tokens: TokenStream[Token]) -> None:
            try:
                pieces = self._pieces(tokens, prompt)
                for piece in pieces if streams else [Piece.join([*pieces])]:
                    loop.call_soon_threadsafe(arrivals.put_nowait, piece)
            except Exception as error:
                loop.call_soon_threadsafe(arrivals.put_nowait, self._health.blame(error))

        with await self.apply(self._submit, prompt) as tokens:
            # A thread each, since a pool would leave the streams beyond its size unread.
            threading.Thread(target=read, args=[tokens], daemon=True).start()
            while True:
                news = [await arrivals.get()]
                news += [arrivals.get_nowait() for _ in range(arrivals.qsize())]
                if pieces := [piece for piece in news if isinstance(piece, Piece)]:
                    yield pieces
                if isinstance(news[-1], Exception):
                    raise news[-1]
                if news[-1].finish_reason:
                    return

    def _submit(self, prompt: Prompt) -> TokenStream[Token]:
        return self._generator.stream(self._encode(prompt.source), logprobs=True, **prompt.settings)

    def _encode(self, source: Any) -> Any:
        most = self._generator.max_tokens
        if isinstance(source, str):
            if len(source) > (longest := most * _MOST_CHARACTERS_A_TOKEN):
                raise Error(f'"text_input" has {len(source)} characters, but may have {longest}')
            # Unlike `encode`, this lets other threads run.
            source = self._tokenizer.encode_batch_fast([source])[0].ids
        elif source.dtype.kind == "f":
            return source
        if len(source) > most:
            raise Error(f"the prompt has {len(source)} tokens, but max_tokens is {most}")
        return source

    def _pieces(self, tokens: TokenStream[Token], prompt: Prompt) -> Iterator[Piece]:
        text, count = Text(self._decode, prompt.stops), 0
        for token in tokens:
            count += 1
            yield Piece(text.add(token.id), [token])
            if text.has_stopped:
                tokens.close()
        if count:
            self._health.note_success(lambda: self._repeat(prompt))
        rest = text.finish()
        is_cut = count == prompt.settings["max_new_tokens"] and not text.has_stopped
        yield Piece(rest, [], "length" if is_cut else "stop")

    def _repeat(self, prompt: Prompt) -> None:
        list(self._submit(prompt._replace(settings=prompt.settings | {"max_new_tokens": 1})))
