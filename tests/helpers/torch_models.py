"""Models in plain PyTorch and small ones from transformers, with seeded weights, and their export to ONNX."""

import functools
import warnings

import torch
from torch import nn

CLASSES, VOCABULARY, LONGEST = 10, 1000, 128


class Residual(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    """float32[batch,3,height,width] to the logits of 1,000 classes."""

    axes = ("batch", None, "height", "width")

    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        stages = [(64, 64, 1), (64, 128, 2), (128, 256, 2), (256, 512, 2)]
        self.layers = nn.Sequential(*(Residual(*block) for i, o, s in stages for block in [(i, o, s), (o, o, 1)]))
        self.fc = nn.Linear(512, 1000)

    def forward(self, x):
        x = nn.functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        return self.fc(nn.functional.adaptive_avg_pool2d(self.layers(x), 1).flatten(1))

    @staticmethod
    def example(batch=2, height=64, width=96):
        return torch.randn(batch, 3, height, width)


class TokenModel(nn.Module):
    """int64[batch,length] to the logits of 10 classes."""

    axes = ("batch", "length")

    @staticmethod
    def example(batch=3, length=12):
        return torch.randint(VOCABULARY, (batch, length))


class Lstm(TokenModel):
    def __init__(self, width=128):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.lstm = nn.LSTM(width, width, num_layers=2, batch_first=True, bidirectional=True)
        self.fc = nn.Linear(2 * width, CLASSES)

    def forward(self, x):
        return self.fc(self.lstm(self.embedding(x))[0].mean(1))


class EncoderLayer(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.norm1, self.qkv, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.norm2, self.up, self.down = nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        batch, length, width = x.shape
        q, k, v = self.qkv(self.norm1(x)).reshape(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).reshape(batch, length, width))
        return x + self.down(nn.functional.gelu(self.up(self.norm2(x))))


class Transformer(TokenModel):
    def __init__(self, width=128, heads=4, layers=2):
        super().__init__()
        self.embedding, self.position = nn.Embedding(VOCABULARY, width), nn.Embedding(LONGEST, width)
        self.layers = nn.Sequential(*(EncoderLayer(width, heads) for _ in range(layers)))
        self.norm, self.fc = nn.LayerNorm(width), nn.Linear(width, CLASSES)

    def forward(self, x):
        x = self.embedding(x) + self.position(torch.arange(x.shape[1]))
        return self.fc(self.norm(self.layers(x)).mean(1))


class Published(nn.Module):
    """An architecture from transformers, at a small size. Unless it is `fresh`, noise stands in for training."""

    def __init__(self, fresh=False):
        import transformers

        super().__init__()
        self.model = self.make(transformers)
        for weight in self.parameters():
            if weight.requires_grad and not fresh:
                weight.data += 0.02 * torch.randn_like(weight)

    def forward(self, x):
        return self.model(x)[0]


_SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}


class Vit(Published):
    """With the normalisation of its images inside."""

    axes = ("batch",)

    def make(self, transformers):
        self.register_buffer("centre", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
        self.register_buffer("spread", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))
        config = transformers.ViTConfig(image_size=32, patch_size=8, num_labels=CLASSES, **_SMALL)
        return transformers.ViTForImageClassification(config)

    def forward(self, x):
        return super().forward((x - self.centre) / self.spread)

    @staticmethod
    def example(batch=2):
        return torch.rand(batch, 3, 32, 32)


class Llama(Published, TokenModel):
    def make(self, transformers):
        config = transformers.LlamaConfig(vocab_size=VOCABULARY, num_key_value_heads=1, use_cache=False, **_SMALL)
        return transformers.LlamaForCausalLM(config)

    def forward(self, x):
        return self.model(x, torch.ones_like(x))[0]  # With no mask it uses an op that TorchScript cannot export.


class Whisper(Published):
    """The encoder, whose positions are sinusoids."""

    axes = ("batch",)

    def make(self, transformers):
        sizes = {"d_model": 32, "encoder_ffn_dim": 48, "encoder_layers": 2, "encoder_attention_heads": 2}
        config = transformers.WhisperConfig(num_mel_bins=8, max_source_positions=50, **sizes)
        return transformers.models.whisper.modeling_whisper.WhisperEncoder(config)

    @staticmethod
    def example(batch=2):
        return torch.randn(batch, 8, 100)


MODELS = {"resnet18": ResNet18, "lstm": Lstm, "transformer": Transformer, "whisper": Whisper}
for name, kind in {"vit": Vit, "llama": Llama}.items():
    MODELS |= {name: kind, f"fresh_{name}": functools.partial(kind, fresh=True)}


def build(name):
    """The model in evaluation mode, with the same weights every time."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = MODELS[name]().eval()
        # Fresh norms hold only ones and zeros, which would hide a mix-up, and which the exporters merge.
        modules = () if isinstance(model, Published) else model.modules()
        for norm in (module for module in modules if isinstance(module, nn.BatchNorm2d | nn.LayerNorm)):
            for names, low, high in [(("weight", "running_var"), 0.5, 1.5), (("bias", "running_mean"), -0.2, 0.2)]:
                for key in (key for key in names if hasattr(norm, key)):
                    nn.init.uniform_(getattr(norm, key), low, high)
        return model


def export(name, path, *, torchscript):
    """Write a model with the input `x` and the output `logits`.

    The default exporter folds weights into each other. The TorchScript one is told not to, so that every
    initializer is the PyTorch parameter of the same name.
    """
    model = build(name)
    axes = {axis: size for axis, size in enumerate(model.axes) if size}
    if torchscript:
        options = {"dynamo": False, "do_constant_folding": False, "dynamic_axes": {"x": axes, "logits": {0: "batch"}}}
    else:
        options = {"dynamic_shapes": {"x": axes}, "external_data": False, "verbose": False}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (model.example(),), path, input_names=["x"], output_names=["logits"], **options)
