"""Sound programs that come close to the checks of data and state. None may get a warning."""

import copy
import random

import numpy as np
import pytest
import torch
from helpers import assert_same, state_of
from programs import as_check_does
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import prune
from torch.nn.utils.rnn import pack_padded_sequence
from torch.optim import LBFGS, SGD, Adam, lr_scheduler
from torch.utils.checkpoint import checkpoint
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    Subset,
    TensorDataset,
    WeightedRandomSampler,
    get_worker_info,
)

PROGRAMS = {}
VOCABULARY = 12


def program(function):
    """A program returns its models, and any tensors of its own that must not change either."""
    PROGRAMS[function.__name__] = function
    return function


pytestmark = pytest.mark.usefixtures("no_check_fails_silently")


def mlp(inputs=6, outputs=3):
    return nn.Sequential(nn.Linear(inputs, 16), nn.Tanh(), nn.Linear(16, outputs))


def points(count=64):
    x = torch.randn(count, 6)
    return x, x[:, :3].argmax(1)


def shuffled(*tensors, size=16):
    return DataLoader(TensorDataset(*tensors), size, shuffle=True)


def counting(count=64, length=9):
    return (torch.randint(10, (count, 1)) + torch.arange(length)) % 10 + 2


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def train_epoch(model, optimizer, loader, criterion=F.cross_entropy):
    model.train()
    for x, y in loader:
        update(optimizer, criterion(model(x), y))


def fit(model, loader, epochs=2, criterion=F.cross_entropy):
    optimizer = Adam(model.parameters(), 0.01)
    for _ in range(epochs):
        train_epoch(model, optimizer, loader, criterion)
    return model


def accuracy(model, loader):
    model.eval()
    with torch.no_grad():
        return sum((model(x).argmax(1) == y).sum().item() for x, y in loader) / len(loader.dataset)


def token_loss(logits, target, **options):
    return F.cross_entropy(logits.flatten(0, 1), target.flatten(), **options)


class Transformer(nn.Module):
    """The first ``prefix`` positions see each other, and the rest only the past."""

    def __init__(self, prefix=0):
        super().__init__()
        self.prefix, self.embed = prefix, nn.Embedding(VOCABULARY, 8)
        self.places = nn.Parameter(torch.randn(9, 8))
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0)
        self.head = nn.Linear(8, VOCABULARY)

    def forward(self, tokens):
        length = tokens.shape[1]
        hidden = torch.ones(length, length, dtype=torch.bool).triu(1)
        hidden[:, : self.prefix] = False
        x = (self.embed(tokens) + self.places[:length]).transpose(0, 1)
        return self.head(self.layer(x, hidden).transpose(0, 1))


# Samples that are meant to mix


@program
def retriever_with_in_batch_negatives():
    class Retriever(nn.Module):
        def __init__(self):
            super().__init__()
            self.query, self.passage = mlp(6, 8), mlp(6, 8)

        def forward(self, queries, passages):
            return self.query(queries) @ self.passage(passages).T

    x, model = torch.randn(64, 6), Retriever()
    optimizer, loader = Adam(model.parameters(), 0.01), shuffled(x, x + 0.1 * torch.randn(64, 6))
    for _ in range(2):
        for queries, passages in loader:
            update(optimizer, F.cross_entropy(model(queries, passages), torch.arange(16)))
    return model


@program
def info_nce_with_the_positive_first():
    model, queue = mlp(6, 8), F.normalize(torch.randn(32, 8))
    optimizer, loader = Adam(model.parameters(), 0.01), shuffled(torch.randn(64, 6))
    for _ in range(3):
        for (x,) in loader:
            q = F.normalize(model(x + 0.1 * torch.randn_like(x)))
            with torch.no_grad():
                k = F.normalize(model(x + 0.1 * torch.randn_like(x)))
            logits = torch.cat([(q * k).sum(1, keepdim=True), q @ queue.T], 1)
            update(optimizer, F.cross_entropy(logits / 0.2, torch.zeros(16, dtype=torch.long)))
            queue = torch.cat([k, queue[:16]])
    return model


@program
def tagger_of_one_sentence_at_a_time():
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.lstm = nn.Embedding(VOCABULARY, 8), nn.LSTM(8, 8)
            self.head = nn.Linear(8, 3)

        def forward(self, sentence):
            out, _ = self.lstm(self.embed(sentence).view(len(sentence), 1, -1))
            return F.log_softmax(self.head(out.view(len(sentence), -1)), dim=1)

    return fit(Tagger(), [(x, x % 3) for x in counting(8)], 1, F.nll_loss)


@program
def time_first_language_model():
    class Words(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.rnn = nn.Embedding(VOCABULARY, 8), nn.GRU(8, 8)
            self.head = nn.Linear(8, VOCABULARY)

        def forward(self, tokens, state):
            out, state = self.rnn(self.embed(tokens), state)
            return self.head(out), state

    model, text, state = Words(), counting(8, 65).T.contiguous(), None
    optimizer = Adam(model.parameters(), 0.01)
    for start in range(0, 64, 8):
        logits, state = model(text[start : start + 8], state)
        update(optimizer, token_loss(logits, text[start + 1 : start + 9]))
        state = state.detach()
    return model


@program
def graph_net_on_one_graph():
    class GraphNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = nn.Linear(6, 8), nn.Linear(8, 3)

        def forward(self, x, edges):
            x = self.first(x).relu()
            return self.last(x.index_add(0, edges[1], 0.2 * x[edges[0]]))

    model, (x, y), edges = GraphNet(), points(), torch.randint(64, (2, 100))
    optimizer = Adam(model.parameters(), 0.01)
    for _ in range(8):
        model.train()
        update(optimizer, F.cross_entropy(model(x, edges)[:32], y[:32]))
        model.eval()
        with torch.no_grad():
            val_logits = model(x, edges)[32:]
            F.cross_entropy(val_logits, y[32:])
    return model


@program
def set_model_that_finds_the_odd_one():
    class Equivariant(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = mlp(6, 2)

        def forward(self, elements):
            return self.net(elements - elements.mean(0))

    sets = torch.randn(8, 10, 6)
    sets[:, 0] += 3
    return fit(Equivariant(), [(x, (torch.arange(10) == 0).long()) for x in sets], 1)


@program
def prototypes_from_an_episodic_sampler():
    x, y = points(120)
    members = [(y == n).nonzero()[:, 0].tolist() for n in range(3)]
    episodes = [[i for own in members for i in random.sample(own, 4)] for _ in range(10)]
    model = mlp(6, 8)
    optimizer = Adam(model.parameters(), 0.01)
    for samples, _ in DataLoader(TensorDataset(x, y), batch_sampler=episodes):
        z = model(samples).view(3, 4, -1)
        logits = -torch.cdist(z[:, 2:].flatten(0, 1), z[:, :2].mean(1))
        update(optimizer, F.cross_entropy(logits, torch.arange(3).repeat_interleave(2)))
    return model


# Targets that are among the inputs


@program
def masked_language_model():
    model = Transformer(prefix=9)
    optimizer = Adam(model.parameters(), 0.01)
    for (tokens,) in shuffled(counting(96)):
        chosen = torch.rand(tokens.shape) < 0.4
        given = tokens.masked_fill(chosen & (torch.rand(tokens.shape) < 0.9), 1)
        update(optimizer, token_loss(model(given), tokens.masked_fill(~chosen, -100)))
    return model


@program
def prefix_language_model():
    tokens = counting(96)
    labels = tokens[:, 1:].clone()
    labels[:, :3] = -100
    return fit(Transformer(prefix=4), shuffled(tokens[:, :-1], labels), 1, token_loss)


@program
def causal_language_model():
    tokens = counting(96)
    return fit(Transformer(), shuffled(tokens[:, :-1], tokens[:, 1:]), 1, token_loss)


class EncoderDecoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(VOCABULARY, 8), nn.Linear(8, VOCABULARY)
        self.encoder, self.decoder = (nn.GRU(8, 8, batch_first=True) for _ in range(2))

    def forward(self, source, given):
        return self.head(self.decoder(self.embed(given), self.encoder(self.embed(source))[1])[0])


@program
def translation_with_padding():
    model, source = EncoderDecoder(), counting(96)
    target = source.flip(1).masked_fill(torch.arange(9) >= torch.randint(3, 9, (96, 1)), 0)
    optimizer = Adam(model.parameters(), 0.01)
    for x, y in shuffled(source, target):
        update(optimizer, token_loss(model(x, y[:, :-1]), y[:, 1:], ignore_index=0))
    return model


@program
def sentence_autoencoder():
    model = EncoderDecoder()
    optimizer = Adam(model.parameters(), 0.01)
    for (x,) in shuffled(counting(96, 6)):
        update(optimizer, token_loss(model(x, x[:, :-1]), x[:, 1:]))
    return model


@program
def padding_that_is_masked_by_hand():
    tokens = counting(96).masked_fill(torch.arange(9) >= torch.randint(2, 8, (96, 1)), 0)
    model = Transformer()
    optimizer = Adam(model.parameters(), 0.01)
    for (x,) in shuffled(tokens):
        each = token_loss(model(x[:, :-1]), x[:, 1:], reduction="none")
        mask = (x[:, 1:] != 0).flatten()
        update(optimizer, (each * mask).sum() / mask.sum())
    return model


@program
def padding_with_a_class_weight_of_zero():
    tokens = counting(96).masked_fill(torch.arange(9) >= torch.randint(2, 8, (96, 1)), 0)
    weight = torch.ones(VOCABULARY)
    weight[0] = 0
    loader = shuffled(tokens[:, :-1], tokens[:, 1:])
    return fit(Transformer(), loader, 1, lambda a, b: token_loss(a, b, weight=weight))


@program
def packed_sequences():
    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn, self.head = nn.GRU(6, 8), nn.Linear(8, 3)

        def forward(self, packed):
            return self.head(self.rnn(packed)[1][0])

    model, x = Reader(), torch.randn(96, 5, 6)
    optimizer = Adam(model.parameters(), 0.01)
    for batch, lengths, y in shuffled(x, torch.randint(1, 6, (96,)), x[:, 0, :3].argmax(1)):
        packed = pack_padded_sequence(batch, lengths, batch_first=True, enforce_sorted=False)
        update(optimizer, F.cross_entropy(model(packed), y))
    return model


# Targets of one kind, or near the ends of their range


@program
def ranking_of_ordered_pairs():
    x, model = torch.randn(64, 6), mlp(6, 1)
    optimizer = Adam(model.parameters(), 0.01)
    loader = shuffled(x + torch.rand(64, 6), x, torch.ones(64, 1))
    for _ in range(3):
        for better, worse, label in loader:
            margin = model(better) - model(worse)
            update(optimizer, F.binary_cross_entropy_with_logits(margin, label))
    return model


@program
def one_class_training_with_noise_as_the_other():
    model = mlp(6, 2)
    optimizer = Adam(model.parameters(), 0.01)
    loader = shuffled(torch.randn(64, 6) + 2, torch.zeros(64, dtype=torch.long))
    for _ in range(3):
        for x, y in loader:
            logits = model(torch.cat([x, torch.randn_like(x)]))
            update(optimizer, F.cross_entropy(logits, torch.cat([y, torch.ones_like(y)])))
    return model


@program
def gan_with_separate_passes_for_real_and_fake():
    generator, critic = mlp(4, 6), mlp(6, 1)
    for_generator, for_critic = Adam(generator.parameters()), Adam(critic.parameters())
    loss, ones = nn.BCEWithLogitsLoss(), torch.ones(16, 1)
    for (real,) in shuffled(torch.randn(192, 6) + 1):
        critic.requires_grad_(True)
        for_critic.zero_grad()
        loss(critic(real), 0.9 * ones).backward()
        fake = generator(torch.randn(16, 4))
        loss(critic(fake.detach()), 0 * ones).backward()
        for_critic.step()
        critic.requires_grad_(False)
        update(for_generator, loss(critic(fake), ones))
    return generator, critic


@program
def class_balanced_sampler():
    x = torch.randn(128, 6)
    y = (x[:, 0] > 1.2).long()
    sampler = WeightedRandomSampler(1 / y.bincount()[y], 64)
    return fit(mlp(6, 2), DataLoader(TensorDataset(x, y), 16, sampler=sampler), 4)


@program
def mixup_with_soft_labels():
    model, loader = mlp(), shuffled(*points())
    optimizer = Adam(model.parameters(), 0.01)
    for _ in range(3):
        for x, y in loader:
            share, order, y = np.random.beta(0.4, 0.4), torch.randperm(16), F.one_hot(y, 3).float()
            x, y = share * x + (1 - share) * x[order], share * y + (1 - share) * y[order]
            update(optimizer, F.cross_entropy(model(x), y))
    return model


@program
def denoiser_that_learns_from_noisy_targets():
    clean, model = (torch.rand(64, 6) > 0.5).float(), nn.Sequential(mlp(6, 6), nn.Sigmoid())
    given, target = (clean + 0.2 * torch.randn(64, 6) for _ in range(2))
    return fit(model, shuffled(given, target), 2, F.mse_loss)


@program
def actions_that_saturate_a_tanh():
    x = torch.randn(64, 6)
    model = nn.Sequential(mlp(), nn.Tanh())
    return fit(model, shuffled(x, (2 * x[:, :3]).clamp(-1, 1)), 2, F.smooth_l1_loss)


def blobs(count=64):
    masks = torch.zeros(count, 1, 12, 12)
    for mask, (top, left) in zip(masks, torch.randint(8, (count, 2)).tolist(), strict=True):
        mask[:, top : top + 4, left : left + 4] = 1
    return masks + 0.1 * torch.randn_like(masks), masks


@program
def segmentation_with_joint_flips():
    model = nn.Conv2d(1, 1, 3, padding=1)
    optimizer = Adam(model.parameters(), 0.01)
    for x, y in shuffled(*blobs(), size=8):
        x, y = (x.flip(-1), y.flip(-1)) if random.random() < 0.5 else (x, y)
        update(optimizer, F.binary_cross_entropy_with_logits(model(x), y))
    return model


@program
def segmentation_with_progressive_resizing():
    model, loader = nn.Conv2d(1, 2, 3, padding=1), shuffled(*blobs())
    optimizer = Adam(model.parameters(), 0.01)
    for size in 4, 8, 12:
        for x, y in loader:
            x, y = F.interpolate(x, size, mode="area"), F.interpolate(y, size)
            update(optimizer, F.cross_entropy(model(x), y[:, 0].long()))
    return model


# Inputs that change, and what is evaluated


@program
def curriculum_of_growing_numbers():
    model = mlp(6, 1)
    optimizer = Adam(model.parameters(), 0.01)
    for limit in 1, 2, 4:
        x = limit * torch.randn(64, 6)
        train_epoch(model, optimizer, shuffled(x, x.mean(1, keepdim=True)), F.mse_loss)
    return model


@program
def noise_that_is_annealed():
    model, loader = mlp(), shuffled(*points())
    optimizer = Adam(model.parameters(), 0.01)
    for noise in 1.0, 0.5, 0.25, 0.0:
        for x, y in loader:
            update(optimizer, F.cross_entropy(model(x + noise * torch.randn_like(x)), y))
    return model


@program
def robustness_sets():
    model, (x, y) = fit(mlp(), shuffled(*points())), points()
    for noise in 0, 1, 5:
        accuracy(model, DataLoader(TensorDataset(x + noise * torch.randn_like(x), y), 32))
    return model


@program
def augmentation_at_test_time():
    model, (x, _) = fit(mlp(), shuffled(*points())).eval(), points()
    with torch.no_grad():
        test_votes = sum(model(x * scale).softmax(1) for scale in (0.8, 1, 1.25))
    return model, test_votes


@program
def map_of_the_decision_boundary():
    x = 0.5 * torch.randn(64, 2)
    model = fit(mlp(2, 2), shuffled(x, (x[:, 0] > 0).long())).eval()
    axis = torch.linspace(-3, 3, 20)
    with torch.no_grad():
        return model, model(torch.cartesian_prod(axis, axis))


@program
def scores_on_the_training_set_too():
    model, train_loader, val_loader = mlp(), shuffled(*points()), shuffled(*points(32))
    optimizer = Adam(model.parameters(), 0.01)
    for _ in range(5):
        train_epoch(model, optimizer, train_loader)
        accuracy(model, train_loader)
        accuracy(model, val_loader)
    return model


@program
def k_fold():
    data, models = TensorDataset(*points(96)), []
    for fold in range(3):
        train_loader = DataLoader(Subset(data, [n for n in range(96) if n % 3 != fold]), 16, True)
        val_loader = DataLoader(Subset(data, range(fold, 96, 3)), 16)
        models.append(fit(mlp(), train_loader))
        accuracy(models[-1], val_loader)
    return models


@program
def refit_on_all_data_after_validation():
    x, y = points(96)
    val_loader = DataLoader(TensorDataset(x[64:], y[64:]), 16)
    accuracy(trial := fit(mlp(), shuffled(x[:64], y[:64])), val_loader)
    return trial, fit(mlp(), shuffled(x, y))


@program
def walk_forward_over_overlapping_windows():
    windows = (torch.arange(170) / 3).sin().add(0.1 * torch.randn(170)).unfold(0, 7, 1)
    x, y, model = windows[:, :6], windows[:, 6:], mlp(6, 1)
    optimizer = Adam(model.parameters(), 0.01)
    for now in 64, 96, 128:
        train_epoch(model, optimizer, shuffled(x[:now], y[:now]), F.mse_loss)
        model.eval()
        with torch.no_grad():
            test_loss = F.mse_loss(model(x[now : now + 32]), y[now : now + 32])
    return model, test_loss


# Loaders


@program
def seed_for_each_epoch():
    model, loader = mlp(), shuffled(*points())
    optimizer = Adam(model.parameters(), 0.01)
    for epoch in range(4):
        torch.manual_seed(100 + epoch)
        train_epoch(model, optimizer, loader)
    return model


@program
def sweep_with_the_same_seed_for_each_trial():
    loader, models = shuffled(*points()), []
    for rate in 0.001, 0.003, 0.01:
        torch.manual_seed(1)
        models.append(model := mlp())
        train_epoch(model, Adam(model.parameters(), rate), loader)
    return models


class Shards(IterableDataset):
    def __init__(self):
        self.x, self.y = points(160)

    def __iter__(self):
        worker = get_worker_info()
        for n in range(worker.id, len(self.x), worker.num_workers):
            yield self.x[n], self.y[n]


class Jittered(Dataset):
    def __init__(self):
        (self.x, self.y), self.rng = points(), np.random.default_rng(0)

    def __len__(self):
        return len(self.x)

    def __getitem__(self, n):
        return self.x[n] + self.rng.normal(0, 0.1), self.y[n]


def seed_worker(_):
    worker = get_worker_info()
    worker.dataset.rng = np.random.default_rng(worker.seed)


@program
def sharded_stream():
    return fit(mlp(), DataLoader(Shards(), 8, num_workers=2), 1)


@program
def own_generator_seeded_in_each_worker():
    loader = DataLoader(Jittered(), 16, True, num_workers=2, worker_init_fn=seed_worker)
    return fit(mlp(), loader)


# Loading and freezing


def with_head(name, classes):
    model = nn.Sequential()
    model.add_module("body", mlp(6, 8))
    model.add_module(name, nn.Linear(8, classes))
    return model


@program
def new_head_on_a_trained_body():
    model = with_head("classifier", 3)
    model.load_state_dict(with_head("projector", 5).state_dict(), strict=False)
    return fit(model, shuffled(*points()))


@program
def new_head_from_a_checkpoint_with_a_teacher():
    saved = with_head("projector", 5).state_dict()
    saved |= {f"teacher.{key}": value.clone() for key, value in saved.items()}
    model = with_head("classifier", 3)
    model.load_state_dict(saved, strict=False)
    return fit(model, shuffled(*points()))


@program
def one_of_two_towers_loaded():
    model = nn.ModuleDict({"image": mlp(), "text": mlp()})
    model.load_state_dict(nn.ModuleDict({"image": mlp(), "decoder": mlp()}).state_dict(), False)
    optimizer = Adam(model.parameters(), 0.01)
    for x, y in shuffled(*points()):
        update(optimizer, F.cross_entropy(model["image"](x) + model["text"](x), y))
    return model


@program
def gradual_unfreezing():
    model = nn.Sequential(nn.Linear(6, 8, bias=False), nn.BatchNorm1d(8), nn.ReLU(), mlp(8))
    model.requires_grad_(False)
    optimizer, loader = Adam(model.parameters(), 0.01), shuffled(*points())
    for layer in 3, 1, 0:
        model[layer].requires_grad_(True)
        train_epoch(model, optimizer, loader)
    return model


@program
def flag_that_freezes_only_the_embedding():
    class TextModel(nn.Module):
        def __init__(self, vectors, trainable):
            super().__init__()
            self.trainable = trainable
            self.embed = nn.Embedding.from_pretrained(vectors, freeze=not trainable)
            self.head = mlp()

        def forward(self, tokens):
            return self.head(self.embed(tokens).mean(1))

    tokens = counting(64, 4)
    return fit(TextModel(torch.randn(VOCABULARY, 6), False), shuffled(tokens, tokens[:, 0] % 3))


def checkpointed(is_reentrant):
    class Checkpointed(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.block = nn.Linear(6, 6).requires_grad_(False), mlp()

        def forward(self, x):
            x = self.stem(x).requires_grad_(is_reentrant)
            return checkpoint(self.block, x, use_reentrant=is_reentrant)

    return fit(Checkpointed(), shuffled(*points()))


@program
def reentrant_checkpoint_after_a_frozen_stem():
    return checkpointed(True)


@program
def checkpoint_that_is_not_reentrant():
    return checkpointed(False)


@program
def pruning_with_masks():
    model, loader = mlp(), shuffled(*points())
    optimizer = Adam(model.parameters(), 0.01)
    for _ in range(3):
        prune.l1_unstructured(model[0], "weight", 0.2)
        train_epoch(model, optimizer, loader)
    return model


# New optimizers and new parameters


def federated(local_batches):
    server, local, clients = mlp(), mlp(), [points(16 * local_batches) for _ in range(3)]
    for _ in range(3):
        states = []
        for client in clients:
            local.load_state_dict(server.state_dict())
            train_epoch(local, SGD(local.parameters(), 0.1, momentum=0.5), shuffled(*client))
            states.append(copy.deepcopy(local.state_dict()))
        server.load_state_dict({key: sum(x[key] for x in states) / 3 for key in states[0]})
    return server


@program
def federated_rounds():
    return federated(2)


@program
def federated_rounds_with_one_batch_for_each_client():
    return federated(1)


@program
def lbfgs_restarts():
    model, (x, y) = mlp(), points()

    def closure():
        model.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        return loss

    for _ in range(6):
        LBFGS(model.parameters(), max_iter=2, line_search_fn="strong_wolfe").step(closure)
    return model


@program
def sparse_codes_inferred_in_the_forward():
    class Dictionary(nn.Module):
        def __init__(self):
            super().__init__()
            self.atoms = nn.Linear(4, 6, bias=False)

        def forward(self, x):
            self.codes = nn.Parameter(0.1 * torch.randn(len(x), 4))
            inner = SGD([self.codes], 0.3)
            for _ in range(3):
                update(inner, (self.atoms(self.codes) - x).square().sum())
            return self.atoms(self.codes.detach())

    model = Dictionary()
    optimizer = Adam(model.atoms.parameters(), 0.01)
    for (x,) in shuffled(torch.randn(96, 6)):
        update(optimizer, F.mse_loss(model(x), x))
    return model


@program
def layer_built_in_the_first_forward():
    class Late(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.head = mlp(6, 8), None

        def forward(self, x):
            x = self.body(x)
            if self.head is None:
                self.head = nn.Linear(x.shape[1], 3)
            return self.head(x)

    (model := Late())(torch.zeros(1, 6))
    return fit(model, shuffled(*points()))


# Gradients that are cleared on purpose


@program
def maml():
    model = mlp()
    optimizer = Adam(model.parameters(), 0.01)
    for _ in range(5):
        optimizer.zero_grad()
        for x, y in (points(16) for _ in range(2)):
            weights = dict(model.named_parameters())
            inner = F.cross_entropy(model(x[:8]), y[:8])
            slopes = torch.autograd.grad(inner, list(weights.values()), create_graph=True)
            fast = {n: w - 0.1 * g for (n, w), g in zip(weights.items(), slopes, strict=True)}
            F.cross_entropy(torch.func.functional_call(model, fast, x[8:]), y[8:]).backward()
        optimizer.step()
    return model


@program
def sharpness_aware_steps():
    model = mlp()
    optimizer = SGD(model.parameters(), 0.1, momentum=0.9)
    for x, y in shuffled(*points(96)):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        with torch.no_grad():
            moves = [0.05 * p.grad for p in model.parameters()]
            for p, move in zip(model.parameters(), moves, strict=True):
                p.add_(move)
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        with torch.no_grad():
            for p, move in zip(model.parameters(), moves, strict=True):
                p.sub_(move)
        optimizer.step()
    return model


@program
def adversarial_training():
    model = mlp()
    optimizer = Adam(model.parameters(), 0.01)
    for x, y in shuffled(*points(96)):
        attack = x
        for _ in range(3):
            attack = attack.detach().requires_grad_()
            model.zero_grad()
            F.cross_entropy(model(attack), y).backward()
            attack = attack + 0.03 * attack.grad.sign()
        update(optimizer, F.cross_entropy(model(attack.detach()), y))
    return model


@program
def gradient_surgery():
    model = mlp()
    optimizer = Adam(model.parameters(), 0.01)
    for _ in range(6):
        slopes = []
        for x, y in points(16), points(16):
            optimizer.zero_grad()
            F.cross_entropy(model(x), y).backward()
            slopes.append([p.grad.clone() for p in model.parameters()])
        for p, a, b in zip(model.parameters(), *slopes, strict=True):
            p.grad = a + b - (a * b).sum().clamp(max=0) * (a / a.norm() ** 2 + b / b.norm() ** 2)
        optimizer.step()
    return model


@program
def episodic_memory_that_only_constrains_the_step():
    model = mlp()
    optimizer, memory = SGD(model.parameters(), 0.1), points(32)
    for batch in shuffled(*points(192)):
        slopes = []
        for x, y in memory, batch:
            optimizer.zero_grad()
            F.cross_entropy(model(x), y).backward()
            slopes.append(torch.cat([p.grad.flatten() for p in model.parameters()]))
        old, new = slopes
        if old @ new < 0:
            parts = (new - old @ new / (old @ old) * old).split([96, 16, 48, 3])
            for p, part in zip(model.parameters(), parts, strict=True):
                p.grad.copy_(part.view_as(p))
        optimizer.step()
    return model


@program
def accumulation_with_sparse_gradients():
    model, tokens = nn.EmbeddingBag(VOCABULARY, 3, sparse=True), counting(192, 4)
    optimizer = SGD(model.parameters(), 0.1)
    for n, (x, y) in enumerate(shuffled(tokens, tokens[:, 0] % 3)):
        F.cross_entropy(model(x), y).backward()
        if n % 2:
            optimizer.step()
            optimizer.zero_grad()
    return model


# Terms with no gradient


@program
def poisson_likelihood_with_its_normaliser():
    x, model = torch.randn(96, 6), mlp(6, 1)
    optimizer = Adam(model.parameters(), 0.01)
    for given, counts in shuffled(x, torch.poisson(x[:, :1].exp())):
        log_rate = model(given)
        loss = (log_rate.exp() - counts * log_rate).mean() + torch.lgamma(counts + 1).mean()
        update(optimizer, loss)
    return model


@program
def running_total_for_the_log():
    model, total = mlp(), 0.0
    optimizer = Adam(model.parameters(), 0.01)
    for x, y in shuffled(*points(96)):
        loss = F.cross_entropy(model(x), y) + 0.5 * np.log(2 * np.pi)
        total = total + loss.detach()
        update(optimizer, loss)
    return model, total


@program
def actor_and_critic():
    actor, critic = mlp(), mlp(6, 1)
    optimizer = Adam([*actor.parameters(), *critic.parameters()], 0.01)
    for _ in range(10):
        states, best = points(16)
        policy = torch.distributions.Categorical(logits=actor(states))
        actions, values = policy.sample(), critic(states)[:, 0]
        rewards = (actions == best).float()
        actor_loss = -(policy.log_prob(actions) * (rewards - values.detach())).mean()
        update(optimizer, actor_loss + F.mse_loss(values, rewards) - 0.01 * policy.entropy().mean())
    return actor, critic


@program
def lagrange_multiplier_with_its_own_step():
    model, multiplier = mlp(), torch.ones((), requires_grad=True)
    optimizer, dual = Adam(model.parameters(), 0.01), SGD([multiplier], 0.01)
    for x, y in shuffled(*points(96)):
        logits = model(x)
        size = logits.square().mean()
        update(optimizer, F.cross_entropy(logits, y) + multiplier.detach() * (size - 0.5))
        update(dual, -multiplier * (size.detach() - 0.5))
    return model, multiplier


# Schedules


def scheduled(make, epochs):
    model, loader = mlp(), shuffled(*points())
    scheduler = make(optimizer := SGD(model.parameters(), 0.1))
    for _ in range(epochs):
        train_epoch(model, optimizer, loader)
        scheduler.step()
    return model


@program
def warm_up_over_five_epochs():
    return scheduled(lambda x: lr_scheduler.LinearLR(x, 0.1, total_iters=5), 6)


@program
def warm_up_by_a_factor_for_each_epoch():
    return scheduled(lambda x: lr_scheduler.LambdaLR(x, lambda n: min(1, 1e-3 * 2**n)), 11)


@program
def one_cycle_counted_in_epochs():
    return scheduled(lambda x: lr_scheduler.OneCycleLR(x, 0.1, total_steps=16), 16)


@program
def warm_restarts_with_fractions_of_epochs():
    model, loader = mlp(), shuffled(*points())
    optimizer = SGD(model.parameters(), 0.1)
    scheduler = lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 1, 2)
    for epoch in range(3):
        for n, (x, y) in enumerate(loader):
            update(optimizer, F.cross_entropy(model(x), y))
            scheduler.step(epoch + n / len(loader))
    return model


@program
def cosine_made_anew_for_each_epoch():
    model, loader = mlp(), shuffled(*points())
    optimizer = SGD(model.parameters(), 0.1)
    for _ in range(4):
        optimizer.param_groups[0]["lr"] = 0.1
        scheduler = lr_scheduler.CosineAnnealingLR(optimizer, len(loader))
        for x, y in loader:
            update(optimizer, F.cross_entropy(model(x), y))
            scheduler.step()
    return model


@program
def plateau_on_accuracy():
    model, loader, val_loader = mlp(), shuffled(*points()), shuffled(*points(32))
    optimizer = Adam(model.parameters(), 0.03)
    scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, "max", 0.5, patience=0)
    for _ in range(7):
        train_epoch(model, optimizer, loader)
        val_accuracy = accuracy(model, val_loader)
        scheduler.step(val_accuracy)
    return model


@program
def plateau_on_a_loss_that_is_called_a_score():
    model, loader, (x, y) = mlp(), shuffled(*points()), points(32)
    optimizer = Adam(model.parameters(), 0.01)
    scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=0.3)
    for _ in range(4):
        train_epoch(model, optimizer, loader)
        model.eval()
        with torch.no_grad():
            val_score = F.cross_entropy(model(x), y)
        scheduler.step(val_score)
    return model


# Forwards that keep or draw something


@program
def counter_and_cache_on_the_model():
    class Annealed(nn.Module):
        def __init__(self):
            super().__init__()
            self.net, self.calls, self.cache = mlp(), 0, {}

        def forward(self, x):
            self.calls += 1
            offset = self.cache.setdefault(len(x), torch.randn(6))
            return self.net(x + offset / self.calls)

    model = fit(Annealed(), shuffled(*points()))
    return model, torch.tensor([model.calls, *model.cache])


@program
def variational_autoencoder():
    class Variational(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder, self.decoder = mlp(6, 4), mlp(2, 6)

        def forward(self, x):
            mean, log_var = self.encoder(x).chunk(2, 1)
            z = mean + torch.randn_like(mean) * (0.5 * log_var).exp()
            return self.decoder(z), 0.5 * (mean**2 + log_var.exp() - 1 - log_var).mean()

    model = Variational()
    optimizer = Adam(model.parameters(), 0.01)
    for (x,) in shuffled(torch.randn(96, 6)):
        made, divergence = model(x)
        update(optimizer, F.mse_loss(made, x) + divergence)
    return model


@program
def counter_on_the_class():
    class Annealed(nn.Module):
        calls = 0

        def __init__(self):
            super().__init__()
            self.net = mlp()

        def forward(self, x):
            type(self).calls += 1
            return self.net(x) * min(1, 0.5 + self.calls / 20)

    return fit(Annealed(), shuffled(*points()))


@program
def experts_that_count_their_use_in_a_shared_tensor():
    usage = torch.zeros(2)

    class Experts(nn.Module):
        def __init__(self):
            super().__init__()
            self.gate, self.experts = nn.Linear(6, 2), nn.ModuleList([mlp(), mlp()])

        def forward(self, x):
            shares, out = self.gate(x).softmax(1), 0
            for n, expert in enumerate(self.experts):
                usage[n] += shares[:, n].sum().item()
                out = out + shares[:, n, None] * expert(x)
            return out

    return fit(Experts(), shuffled(*points())), usage


@program
def forward_that_reports_to_a_callback():
    class Reporting(nn.Module):
        def __init__(self, report):
            super().__init__()
            self.net, self.report = mlp(), report

        def forward(self, x):
            out = self.net(x)
            self.report(out.norm().item())
            return out

    norms = []
    return fit(Reporting(norms.append), shuffled(*points())), torch.tensor(norms)


@program
def eval_mode_that_changes_no_layer():
    model, loader = mlp(), shuffled(*points())
    optimizer = Adam(model.parameters(), 0.01)
    for _ in range(3):
        for x, y in loader:
            update(optimizer, F.cross_entropy(model(x), y))
        accuracy(model, shuffled(*points()))
    return model


@program
def folds_that_reset_the_weights_after_loading_the_best():
    model = mlp()
    for _ in range(2):
        model[0].reset_parameters(), model[2].reset_parameters()
        best = copy.deepcopy(fit(model, shuffled(*points())).state_dict())
        model.load_state_dict(best)
    return model


@program
def held_out_pairs_whose_first_halves_were_trained_on():
    model, (drugs, _) = nn.Bilinear(6, 6, 3), points(96)
    optimizer = Adam(model.parameters(), 0.01)
    train_loader, val_loader = (shuffled(drugs[:n], *points(n)) for n in (96, 48))
    for _ in range(2):
        for drug, protein, y in train_loader:
            update(optimizer, F.cross_entropy(model.train()(drug, protein), y))
        with torch.no_grad():
            for drug, protein, y in val_loader:
                F.cross_entropy(model.eval()(drug, protein), y)
    return model


@program
def missing_labels_marked_minus_one_and_masked():
    def masked(out, y):
        return F.binary_cross_entropy_with_logits(out, y, reduction="none")[y >= 0].mean()

    x, _ = points()
    y = torch.where(x[:, 3:] > 0.8, -1.0, (x[:, :3] > 0).float())
    return fit(mlp(), shuffled(x, y), criterion=masked)


def outcome_of(name):
    torch.manual_seed(0), np.random.seed(0), random.seed(0)
    made = PROGRAMS[name]()
    parts = made if isinstance(made, list | tuple) else [made]
    return [state_of(x) if isinstance(x, nn.Module) else x for x in parts], torch.get_rng_state()


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.usefixtures("all_steps_looked_at")
def test_a_sound_program(name):
    bare = outcome_of(name)
    with as_check_does() as log:
        guarded = outcome_of(name)
    warnings = [f"{x.code}: {x.message}" for x in log.findings if x.severity != "info"]
    assert not warnings, "\n".join(warnings)
    assert_same(guarded, bare)
