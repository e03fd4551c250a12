"""Small files in the formats of microscopes, which no library in the environment writes."""

import json
import struct
import zlib

import imagecodecs
import numpy as np
import tifffile


def write_czi(path, blocks, *, compression=0, metres=(), channels=""):
    """Write (pixels, place) pairs. A place is such as {"X": 5, "S": 1}; "zoom" marks a pyramid."""

    def segment(name, data):
        return struct.pack("<16sqq", name, len(data), len(data)) + data

    body, entries, start = b"", [], 32 + 512
    for pixels, place in blocks:
        place = {"X": 0, "Y": 0, **place}
        zoom, sizes = place.pop("zoom", 1), {"Y": pixels.shape[0], "X": pixels.shape[1]}
        kind = 3 if pixels.ndim == 3 else pixels.itemsize - 1
        where = start + len(body)
        entry = struct.pack("<2siqiiB5xi", b"DV", kind, where, 0, compression, zoom > 1, len(place))
        for axis, at in place.items():
            size = sizes[axis] * zoom if axis in sizes else 1
            entry += struct.pack("<4siifi", axis.encode(), at, size, 0, sizes.get(axis, 1))
        data = _czi_data(pixels, compression)
        head = (struct.pack("<iiq", 0, 0, len(data)) + entry).ljust(256, b"\0")
        body += segment(b"ZISRAWSUBBLOCK", head + data)
        entries.append(entry)
    items = "".join(f'<Distance Id="{a}"><Value>{m}</Value></Distance>' for a, m in metres)
    xml = (
        f"<ImageDocument><Metadata><Scaling><Items>{items}</Items></Scaling><Information><Image>"
        f"<Dimensions><Channels>{channels}</Channels></Dimensions></Image></Information>"
        "</Metadata></ImageDocument>"
    )
    metadata = segment(b"ZISRAWMETADATA", struct.pack("<ii248x", len(xml), 0) + xml.encode())
    directory = segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", len(entries)) + b"".join(entries))
    end = start + len(body)
    header = struct.pack("<ii40xiqq", 1, 0, 0, end + len(metadata), end).ljust(512, b"\0")
    path.write_bytes(segment(b"ZISRAWFILE", header) + body + metadata + directory)


def _czi_data(pixels, compression):
    if compression == 4:
        return imagecodecs.jpegxr_encode(pixels, level=1.0)
    data = (pixels[..., ::-1] if pixels.ndim == 3 else pixels).tobytes()
    if compression == 6:
        is_split = pixels.itemsize == 2
        split = data[::2] + data[1::2] if is_split else data
        return bytes([3, 1, is_split]) + imagecodecs.zstd_encode(split)
    return {0: bytes, 2: imagecodecs.lzw_encode, 5: imagecodecs.zstd_encode}[compression](data)


def write_nd2(path, pixels, loops, *, is_colour=False, is_compressed=False, taken=None):
    """Write pixels of the shape (*loops, C, Y, X): 0.25 µm wide, 2 µm and 30 s apart."""
    *counts, components, height, width = pixels.shape
    frames = np.moveaxis(pixels.reshape(-1, components, height, width), 1, -1)[:taken]
    plane = {"uiCompCount": 3 if is_colour else 1, "pFluorescentProbe": {"m_uiColor": 0}}
    planes = {f"a{n}": plane for n in range(1 if is_colour else components)}
    experiment = {}
    for axis, count in reversed(list(zip(loops, counts, strict=True))):
        kind, said = {
            "T": (1, {"dStart": 0.0, "dPeriod": 30_000.0, "dDuration": 0.0}),
            "P": (2, {"Points": {f"i{n:010}": {"dPosX": 0.0} for n in range(count)}}),
            "Z": (4, {"dZStep": 2.0, "dZLow": 0.0, "dZHigh": 2.0 * (count - 1), "iType": 2}),
        }[axis]
        inner = {"ppNextLevelEx": {"i0000000000": experiment}} if experiment else {}
        experiment = {"eType": kind, "uLoopPars": {"uiCount": count, **said}, **inner}
    attributes = {
        "uiWidth": width,
        "uiHeight": height,
        "uiWidthBytes": width * components * pixels.itemsize,
        "uiComp": components,
        "uiBpcInMemory": 8 * pixels.itemsize,
        "uiBpcSignificant": 8 * pixels.itemsize,
        "uiSequenceCount": len(frames),
        "eCompression": 0 if is_compressed else 2,
    }
    picture = {"bCalibrated": 1, "dCalibration": 0.25}
    picture["sPicturePlanes"] = {"uiCount": len(planes), "sPlaneNew": planes}
    chunks = {
        b"ImageAttributesLV!": _variant("SLxImageAttributes", attributes),
        b"ImageMetadataSeqLV|0!": _variant("SLxPictureMetadata", picture),
        **({b"ImageMetadataLV!": _variant("SLxExperiment", experiment)} if loops else {}),
    }
    for number, frame in enumerate(frames):
        data = (frame[..., ::-1] if is_colour else frame).tobytes()
        data = zlib.compress(data) if is_compressed else data
        chunks[b"ImageDataSeq|%d!" % number] = bytes(8) + data

    def chunk(name, data, room=4072):
        return struct.pack("<IIQ", 0x0ABECEDA, room, len(data)) + name.ljust(room, b"\0") + data

    content, index = chunk(b"ND2 FILE SIGNATURE CHUNK NAME01!", b"Ver3.0".ljust(64, b"\0"), 32), b""
    for name, data in chunks.items():
        index += name + struct.pack("<QQ", len(content), len(data))
        content += chunk(name, data)
    index += b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", len(content))
    path.write_bytes(content + chunk(b"ND2 FILEMAP SIGNATURE NAME 0001!", index))


def _variant(name, value):
    label = bytes([len(name) + 1]) + f"{name}\0".encode("utf-16-le")
    if not isinstance(value, dict):
        code, kind = (b"\6", "<d") if isinstance(value, float) else (b"\3", "<I")
        return code + label + struct.pack(kind, value)
    items = b"".join(_variant(*item) for item in value.items())
    sizes = struct.pack("<IQ", len(value), 1 + len(label) + 12 + len(items))
    return b"\x0b" + label + sizes + items + bytes(8 * len(value))


def write_lif(path, images, *, cut=(), hardware=""):
    """Write {name: (pixels, axes)}: 0.5 µm and 3 s apart. M counts tiles, and S is BGR."""
    numbers = {"X": 1, "Y": 2, "Z": 3, "T": 4, "M": 10}
    elements, blocks = "", b""
    for name, (pixels, axes) in images.items():
        stored = np.ascontiguousarray(pixels[..., ::-1] if "S" in axes else pixels)
        channels = dimensions = ""
        for axis, n, stride in zip(axes, stored.shape, stored.strides, strict=True):
            if axis in numbers:
                step, unit = {"T": (3, "s"), "M": (1, "")}.get(axis, (5e-7, "m"))
                dimensions += (
                    f'<DimensionDescription DimID="{numbers[axis]}" NumberOfElements="{n}" '
                    f'Origin="0" Length="{step * (n - 1)}" Unit="{unit}" BytesInc="{stride}" '
                    'BitInc="0"/>'
                )
            else:
                tags = (3, 2, 1) if axis == "S" else (0,) * n
                channels += "".join(
                    _lif_channel(stored, tag, at * stride) for at, tag in enumerate(tags)
                )
        data = stored.tobytes()[: stored.nbytes // 2 if name in cut else None]
        elements += (
            f'<Element Name="{name}"><Data><Image><ImageDescription><Channels>'
            f"{channels or _lif_channel(stored, 0, 0)}</Channels><Dimensions>{dimensions}"
            f'</Dimensions></ImageDescription><Attachment Name="HardwareSetting">{hardware}'
            f'</Attachment></Image></Data><Memory Size="{len(data)}" '
            f'MemoryBlockID="{name}"/></Element>'
        )
        blocks += struct.pack("<IIBQBI", 0x70, 0, 0x2A, len(data), 0x2A, len(name))
        blocks += name.encode("utf-16-le") + data
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="project">'
        f"<Children>{elements}</Children></Element></LMSDataContainerHeader>"
    )
    header = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml))
    path.write_bytes(header + xml.encode("utf-16-le") + blocks)


def _lif_channel(pixels, tag, offset):
    return (
        f'<ChannelDescription DataType="0" ChannelTag="{tag}" Resolution="{8 * pixels.itemsize}" '
        'NameOfMeasuredQuantity="" Min="0" Max="255" Unit="" LUTName="Gray" IsLUTInverted="0" '
        f'BytesInc="{offset}" BitInc="0"/>'
    )


def write_lsm(path, pixels):
    """Write PZCYX pixels, 0.2 µm wide and 1.5 µm apart, with a thumbnail after each plane."""
    info = np.zeros((), tifffile.TIFF.CZ_LSMINFO)
    names = ("DimensionP", "DimensionZ", "DimensionChannels", "DimensionY", "DimensionX")
    said = dict(zip(names, pixels.shape, strict=True)) | {"DimensionTime": 1}
    said |= {"MagicNumber": 67127628, "StructureSize": info.nbytes}
    for name, value in (
        said | {"VoxelSizeX": 2e-7, "VoxelSizeY": 2e-7, "VoxelSizeZ": 15e-7}
    ).items():
        info[name] = value
    tags = [(34412, "B", info.nbytes, info.tobytes(), True)]
    planar = {"planarconfig": "separate", "metadata": None}
    with tifffile.TiffWriter(path) as file:
        for plane in pixels.reshape(-1, *pixels.shape[2:]):
            file.write(plane, photometric="minisblack", extratags=tags, **planar)
            file.write(np.zeros((3, 4, 4), np.uint8), photometric="rgb", subfiletype=1, **planar)
            tags = []


def ome_xml(shape, images, own):
    """Describe ZYX images of 0.65 µm pixels. Each image is the (file, page) of each slice."""
    depth, height, width = shape
    described = ""
    for number, planes in enumerate(images):
        data = "".join(
            f'<TiffData FirstZ="{z}" IFD="{page}" PlaneCount="1">'
            f'<UUID FileName="{name}">urn:uuid:{name}</UUID></TiffData>'
            for z, (name, page) in enumerate(planes)
        )
        described += (
            f'<Image ID="Image:{number}"><Pixels ID="Pixels:{number}" DimensionOrder="XYZCT" '
            f'Type="uint16" SizeX="{width}" SizeY="{height}" SizeZ="{depth}" SizeC="1" SizeT="1" '
            f'PhysicalSizeX="0.65" PhysicalSizeY="0.65"><Channel ID="Channel:{number}:0"/>{data}'
            "</Pixels></Image>"
        )
    return f'<?xml version="1.0"?><OME UUID="urn:uuid:{own}">{described}</OME>'


def write_micromanager(path, pixels, *, with_xml=True):
    """Write PZYX pixels of 0.65 µm, with the index, the OME-XML and the tags for ImageJ."""
    positions, depth, height, width = pixels.shape
    pages = [[(path.name, p * depth + z) for z in range(depth)] for p in range(positions)]
    texts = [ome_xml(pixels.shape[1:], pages, path.name)] * with_xml
    texts += [f"ImageJ=1.51\nslices={depth}\nhyperstack=true\nunit=um\n"]
    summary = {"MicroManagerVersion": "2.0.0", "Positions": positions, "Slices": depth}
    summary = json.dumps(summary | {"Frames": 1, "Channels": 1}).encode()
    content = bytearray(40) + summary

    def add(data):
        content.extend(data)
        return len(content) - len(data)

    descriptions = [(270, 2, len(text) + 1, add(f"{text}\0".encode())) for text in texts]
    per_cm, about = add(struct.pack("<II", 10**6, 65)), add(b'{"Camera": "Demo"}\0')
    index = []
    for number, plane in enumerate(pixels.reshape(-1, height, width)):
        shorts = {256: width, 257: height, 258: 16, 259: 1, 262: 1, 277: 1, 278: height, 296: 3}
        tags = [(code, 3, 1, value) for code, value in shorts.items()]
        tags += [(279, 4, 1, plane.nbytes), (282, 5, 1, per_cm), (283, 5, 1, per_cm)]
        tags += [(51123, 2, 19, about), *([] if number else descriptions)]
        start = len(content) + 6 + 12 * (len(tags) + 1)  # readers count on the pixels being here
        tags = sorted([*tags, (273, 4, 1, start)], key=lambda tag: tag[0])
        following = start + plane.nbytes if number + 1 < positions * depth else 0
        entries = b"".join(struct.pack("<HHII", *tag) for tag in tags)
        at = add(struct.pack("<H", len(tags)) + entries + struct.pack("<I", following))
        add(plane.tobytes())
        index.append((0, number % depth, 0, number // depth, at))
    index_at = add(struct.pack("<II", 3453623, len(index)) + np.uint32(index).tobytes())
    header = (index[0][-1], 54773648, index_at, 0, 0, 0, 0, 2355492, len(summary))
    content[:40] = struct.pack("<4s9I", b"II*\0", *header)
    path.write_bytes(content)
