// What the model makes of the text. A reading's status is "ready" only while its reply is for the text that is shown.
// While it is "waiting" it keeps the reply before, for its panel to dim. One that has "failed" has a message.

import { inspect, likelyLines, nextLetters, score } from "../client/questions.js";
import { likelyWords } from "../client/words.js";
import { checkConnection } from "./connection.js";
import { wholeText } from "./document.js";
import { state, update, watch } from "./store.js";

const [FIRST_RETRY, LONGEST_RETRY] = [1500, 12_000]; // ms of pause, which doubles in between
const FOLLOWING_PAUSE = 100; // ms

export function keepReadingsFresh() {
  const drawing = () => [state.settings.temperature, state.settings.topK];
  // The pauses, in ms, let typing go on before the dearer questions are asked.
  keepFresh("letters", nextLetters, { pause: 30, settings: drawing });
  keepFresh("words", likelyWords, { pause: 80 });
  keepFresh("lines", likelyLines, { pause: 80 });
  keepFresh("surprise", score, { pause: 80 });
  keepFresh("attention", inspect, { pause: 250 });
  followTheWriting();
}

function keepFresh(name, ask, { pause, settings = () => [] }) {
  let stopper = new AbortController();
  let timer;

  async function read(question, signal, retry = FIRST_RETRY) {
    try {
      const reply = await ask(signal, ...question);
      if (!signal.aborted) update({ [name]: { status: "ready", reply } });
    } catch (error) {
      if (signal.aborted) return;
      update({ [name]: { status: "failed", message: error.message } });
      if (error.mayPass) timer = setTimeout(read, retry, question, signal, Math.min(2 * retry, LONGEST_RETRY));
      checkConnection();
    }
  }

  watch(
    () => (state.connection === "ready" && !state.writing ? [state.model, wholeText(), ...settings()] : []),
    (...question) => {
      clearTimeout(timer);
      stopper.abort();
      stopper = new AbortController();
      if (question.length) timer = setTimeout(read, pause, question, stopper.signal);
      update({ [name]: { status: "waiting", reply: state[name].reply } });
    },
  );
}

// While a run writes, its text is scored again and again, so that the colour follows it.
function followTheWriting() {
  let stopper = new AbortController();

  async function follow(signal, scoredText) {
    if (signal.aborted) return;
    const [text, began] = [wholeText(), performance.now()];
    // A score that fails only delays the colour. The reading after the run reports what is wrong.
    const reply = text === scoredText ? null : await score(signal, state.model, text).catch(() => null);
    if (reply && !signal.aborted) update({ surprise: { status: "waiting", reply } });
    const spent = performance.now() - began; // waiting twice as long leaves most of a slow model's time to the run
    setTimeout(follow, FOLLOWING_PAUSE + 2 * spent, signal, text);
  }

  watch(
    () => [state.writing],
    (writing) => {
      stopper.abort();
      stopper = new AbortController();
      if (writing) follow(stopper.signal, wholeText());
    },
  );
}
