"""Files as people have them give the same pixels, and bad ones a message that names the cause."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from PIL import Image, ImageFile
from support.vision import data_url, encoded, noise

from maskwright.images import sources
from maskwright.images.decoding import open_image, to_rgb
from maskwright.images.settings import ImageSettings

PAGE = Image.new("RGB", (48, 32), "white")
PAGE.paste((90, 90, 90), (0, 0, 16, 16))


def read(source, **settings):
    return np.asarray(to_rgb(open_image(source, ImageSettings(**settings))), dtype=int)


def sideways(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(PAGE.rotate(90, expand=True), kind, exif=exif)


def on_clear_black():
    clear = Image.new("RGBA", PAGE.size)
    clear.paste((90, 90, 90, 255), (0, 0, 16, 16))
    return clear


FILES = {
    "phone photo": sideways("JPEG"),
    "rotated webp": sideways("WEBP"),
    "photo with a preview": encoded(PAGE, "MPO", save_all=True, append_images=[noise(0)]),
    "transparent": encoded(on_clear_black()),
    "transparent grey": encoded(on_clear_black().convert("LA")),
    "transparent palette": encoded(on_clear_black(), "GIF"),
    "cmyk": encoded(PAGE.convert("CMYK"), "JPEG"),
    "16-bit scan": encoded(Image.fromarray(np.asarray(PAGE.convert("L")).astype(np.uint16) * 257)),
    "tiff": encoded(PAGE, "TIFF"),
    "bmp": encoded(PAGE, "BMP"),
}


@pytest.mark.parametrize("name", FILES)
def test_every_kind_of_file_reads_as_the_plain_one(name):
    assert np.abs(read(data_url(FILES[name])) - np.asarray(PAGE)).mean() < 2


def test_sources_as_clients_write_them(tmp_path):
    image = noise(0, 5, 7)
    url = data_url(image)
    header, payload = url.split(",")
    image.save(tmp_path / "a.png")
    spellings = [payload.rstrip("="), f"{payload[:60]}\n{payload[60:]}", payload.replace("+", "-").replace("/", "_")]
    for source in (image, tmp_path / "a.png", *(f"{header.upper()},{each}" for each in spellings)):
        assert (read(source) == np.asarray(image)).all()


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (data_url(b"%PDF-1.7"), "none of the formats PNG, JPEG"),
        (data_url(encoded(PAGE, "EPS")), "none of the formats"),
        (data_url(encoded(noise(0))[:9000]), "damaged"),
        (data_url(encoded(PAGE, "TIFF", save_all=True, append_images=[PAGE])), "several pages"),
        ("data:image/png,abc", "must be of the form"),
        ("data:image/png;base64,\u00e9", "base64 is damaged"),
        (__file__, "data: URL"),
        (f"file://{__file__}", "data: URL"),
        (None, "needs a URL"),
    ],
    ids=range(9),
)
def test_a_bad_image_names_its_fault(source, problem):
    with pytest.raises(ValueError, match=problem):
        read(source)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [8_000, 12_000, 20_000])
def test_too_many_pixels_are_refused_before_decoding(side, monkeypatch):
    url = data_url(Image.new("1", (side, side)))
    monkeypatch.delattr(ImageFile.ImageFile, "load")
    with pytest.raises(ValueError, match=r"the limit is 52,000,000 \(--max-image-pixels"):
        read(url)


@pytest.mark.parametrize("size", [(1, 201), (200_000, 2)])
def test_a_thin_image_is_refused(size):
    with pytest.raises(ValueError, match="at most 200 times the other"):
        read(data_url(Image.new("1", size)))


@pytest.fixture
def host():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            self.send_response(200 if self.path == "/page" else 302)
            self.send_header("Location", "/page")
            self.end_headers()
            self.wfile.write(encoded(PAGE))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", server.paths
        server.shutdown()


def test_only_listed_hosts_are_asked_and_no_redirect_is_followed(host, monkeypatch):
    url, paths = host
    for domains in ([], ["localhost"]):
        with pytest.raises(ValueError, match="--allowed-media-domains"):
            read(f"{url}/page", allowed_media_domains=domains)
    with pytest.raises(ValueError, match="status 302"):
        read(f"{url}/moved", allowed_media_domains=["127.0.0.1"])
    assert paths == ["/moved"]
    assert (read(f"{url}/page", allowed_media_domains="127.0.0.1") == np.asarray(PAGE)).all()
    monkeypatch.setattr(sources, "MAX_FETCHED_BYTES", 20)
    with pytest.raises(ValueError, match="larger than the limit"):
        read(f"{url}/page", allowed_media_domains=["127.0.0.1"])
