"""Matches questions to answers with a pretrained INT8 model, and checks it against its FP32 original as it goes.

    pip install 'edgevitals[onnx]' huggingface-hub 'tokenizers>=1'
    edgevitals agent &
    python examples/sentence_search.py --frames 300
    edgevitals frames --worst quant

The two models, 113 MB in all, are downloaded from Hugging Face on first use.
"""

import argparse
import itertools

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import edgevitals as ev

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUESTIONS = [
    "Why is the board so hot?",
    "The picture from the camera is black.",
    "There is no space left on the memory card.",
    "How do I get the device back online?",
]
ANSWERS = [
    "Check the fan and the heat sink.",
    "Reseat the camera's ribbon cable.",
    "Delete old recordings to free some storage.",
    "Restart the router and check the network cable.",
]


class Search:
    def __init__(self):
        self.tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
        self.session = ev.wrap(
            onnxruntime.InferenceSession(
                hf_hub_download(REPOSITORY, "onnx/model_quantized.onnx"), providers=["CPUExecutionProvider"]
            ),
            name="minilm",
            reference=hf_hub_download(REPOSITORY, "onnx/model.onnx"),
        )
        self.answers = None

    @ev.pipeline("search", model_version="minilm-l6-int8", deadline_ms=100)
    def handle(self, question):
        """One frame: the answer that is nearest in meaning."""
        ev.current_frame().set(question=question)
        if self.answers is None:
            self.answers = np.stack([self.embed(answer) for answer in ANSWERS])
        vector = self.embed(question)
        with ev.stage("match"):
            return ANSWERS[np.argmax(self.answers @ vector)]

    def embed(self, text):
        vector = self.session.run(None, self.tokenize(text))[0][0].mean(axis=0)
        return vector / np.linalg.norm(vector)

    @ev.stage
    def tokenize(self, text):
        encoding = self.tokenizer.encode(text)
        ids = np.array([encoding.ids[: sum(encoding.attention_mask)]], np.int64)  # without the padding
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def main(argv=None):
    parser = argparse.ArgumentParser(description="Match questions to answers with an INT8 model.")
    parser.add_argument("--frames", type=int, default=300, help="how many questions to ask (default: %(default)s)")
    frames = parser.parse_args(argv).frames
    search = Search()
    for number, question in zip(range(frames), itertools.cycle(QUESTIONS)):
        answer = search.handle(question)
        if number < len(QUESTIONS):
            print(f"{question}\n    {answer}")
    print(f"Ran {frames} frames.")


if __name__ == "__main__":
    main()
