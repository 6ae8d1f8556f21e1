import shutil

import pytest
from explorers import serving
from marionette import firefox

import emkit as em
from emkit.explorer.sample import Sample

PROGRAM = shutil.which("firefox-esr") or shutil.which("firefox")


@pytest.mark.skipif(PROGRAM is None, reason="No Firefox.")
def test_a_mean_is_dragged_by_mouse_and_by_touch_and_run_to_the_best(tmp_path):
    sample = Sample.built_in()
    with serving(sample) as address, firefox(PROGRAM, tmp_path) as send:

        def settled(selector):
            found = send("FindElement", using="css selector", value=f"body:not([data-busy]) {selector}")
            return next(iter(found.values()))

        def handle_at():
            script = "const box = document.querySelector('.handle').getBoundingClientRect(); return [box.x, box.y];"
            settled(".handle")
            return send("ExecuteScript", script=script, args=[])

        send("Navigate", url=address)
        for pointer, shift in (("mouse", 90), ("touch", -120)):
            x, y = handle_at()
            moves = [{"type": "pointerMove", "x": round(x + 22 + shift * i / 3), "y": round(y + 22)} for i in range(4)]
            actions = [moves[0], {"type": "pointerDown", "button": 0}, *moves[1:], {"type": "pointerUp", "button": 0}]
            source = {"type": "pointer", "id": pointer, "parameters": {"pointerType": pointer}, "actions": actions}
            send("PerformActions", actions=[source])
            assert handle_at() == pytest.approx([x + shift, y], abs=1)
        send("ElementClick", id=settled("#end"))
        assert "best level known" in send("GetElementText", id=settled("#ending.best"))
        reached = float(send("GetElementText", id=settled("#objective")).replace("\N{MINUS SIGN}", "-"))
    best = em.GaussianMixture(2, random_state=0).fit(sample.rows.values)
    assert reached == pytest.approx(best.log_likelihood_, abs=6e-4)
