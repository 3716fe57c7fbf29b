"""The wires, by the names that profiles use."""

from collections.abc import Mapping

from longrein.models import chat, messages, responses, wire

ENCODERS: Mapping[str, type[wire.Encoder]] = {
    "chat": chat.Encoder,
    "responses": responses.Encoder,
    "messages": messages.Encoder,
}
DECODERS: Mapping[str, type[wire.Decoder]] = {
    "chat": chat.Decoder,
    "responses": responses.Decoder,
    "messages": messages.Decoder,
}
