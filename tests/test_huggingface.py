"""Transformers' models, translated to JAX, against Transformers itself."""

import json

import pytest
from helpers import target_for

pytestmark = pytest.mark.pytorch

LAYERS = dict(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=48)
TEXT = dict(LAYERS, vocab_size=60, max_position_embeddings=16)
IMAGES = dict(image_size=16, patch_size=4)
CONFIGS = {
    "bert": dict(TEXT, architectures=["BertForMaskedLM"]),
    "roberta": TEXT,
    "mixtral": dict(TEXT, num_key_value_heads=1, num_local_experts=4, num_experts_per_tok=2),
    "gpt2": dict(n_embd=32, n_layer=2, n_head=2, n_positions=16, vocab_size=60)
    | dict(architectures=["GPT2LMHeadModel"]),
    "llama": dict(TEXT, num_key_value_heads=1, architectures=["LlamaForCausalLM"]),
    "t5": dict(d_model=32, d_kv=8, d_ff=48, num_layers=2, num_heads=2, vocab_size=60)
    | dict(architectures=["T5ForConditionalGeneration"]),
    "vit": dict(LAYERS, **IMAGES, architectures=["ViTForImageClassification"]),
    "swin": dict(image_size=32, patch_size=2, embed_dim=8, depths=[2, 2], num_heads=[1, 2])
    | dict(window_size=4),
    "convnext": dict(image_size=16, num_stages=2, hidden_sizes=[8, 16], depths=[1, 2]),
    "resnet": dict(image_size=32, embedding_size=8, hidden_sizes=[16, 32], depths=[1, 2])
    | dict(architectures=["ResNetForImageClassification"]),
    "whisper": dict(d_model=32, encoder_layers=2, decoder_layers=2, vocab_size=60, pad_token_id=0)
    | dict(encoder_attention_heads=2, decoder_attention_heads=2, num_mel_bins=8)
    | dict(encoder_ffn_dim=48, decoder_ffn_dim=48, max_source_positions=10)
    | dict(max_target_positions=12, architectures=["WhisperForConditionalGeneration"]),
    "wav2vec2": dict(LAYERS, conv_dim=[8, 8], conv_stride=[5, 2], conv_kernel=[10, 3])
    | dict(num_conv_pos_embeddings=4, num_conv_pos_embedding_groups=2)
    | dict(architectures=["Wav2Vec2ForCTC"]),
    "clip": dict(text_config=TEXT, vision_config=LAYERS | IMAGES, projection_dim=8),
}
LENGTHS = {"t5": 12, "wav2vec2": 200}


def built(kind, training):
    """Without dropout, which draws other numbers in JAX, and with no weight at 0 or 1."""
    import torch

    from paradnn.engine.frameworks.huggingface import family_of
    from paradnn.spec.plugin import Source

    def family(fields):
        text = json.dumps({"model_type": kind, **fields})
        made = family_of(Source("huggingface", config=text, config_name=kind))
        return made(**({"length": LENGTHS[kind]} if kind in LENGTHS else {}))

    defaults = family(CONFIGS[kind]).transformers.config.to_dict()
    torch.manual_seed(0)
    module = family(CONFIGS[kind] | {name: 0.0 for name in defaults if "drop" in name})
    with torch.no_grad():
        for weight in module.parameters():
            weight += 0.1 * torch.randn_like(weight)
    if kind == "wav2vec2":
        # It would work out the gradient of the waveform, which nothing needs.
        module.transformers.wav2vec2.feature_extractor._requires_grad = False
    return module.train(training)


@pytest.mark.parametrize(
    ("kind", "training"), [*((kind, True) for kind in CONFIGS), ("resnet", False), ("gpt2", False)]
)
def test_outputs_gradients_parameters_and_flops_are_those_of_transformers(kind, training):
    from against_pytorch import assert_agrees

    both = assert_agrees(built(kind, training), target_for() if training else None)
    # PyTorch's counter leaves out the experts: two of them for each token, in two layers.
    experts = (3 if training else 1) * 2 * (3 * 16 * 2) * 2 * (3 * 32 * 48) * (kind == "mixtral")
    assert both.flops() - experts == both.pytorch_flops() > 0
