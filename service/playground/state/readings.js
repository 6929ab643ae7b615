// What the model makes of the text. A reading's status is "ready" only while its reply is for the text that is shown.
// While it is "waiting" it keeps the reply before, for its panel to dim. One that has "failed" has a message.

import { inspect, nextLetters, score } from "../client/questions.js";
import { likelyWords } from "../client/words.js";
import { checkConnection } from "./connection.js";
import { wholeText } from "./document.js";
import { state, update, watch } from "./store.js";

const RETRY_PAUSE = 1500; // ms

export function keepReadingsFresh() {
  const drawing = () => [state.settings.temperature, state.settings.topK];
  // The pauses, in ms, let typing go on before the dearer questions are asked.
  keepFresh("letters", nextLetters, { pause: 30, settings: drawing });
  keepFresh("words", likelyWords, { pause: 80 });
  keepFresh("surprise", score, { pause: 80 });
  keepFresh("attention", inspect, { pause: 250 });
}

function keepFresh(name, ask, { pause, settings = () => [] }) {
  let stopper = new AbortController();
  let timer;

  async function read(question, signal) {
    try {
      const reply = await ask(signal, ...question);
      if (!signal.aborted) update({ [name]: { status: "ready", reply } });
    } catch (error) {
      if (signal.aborted) return;
      update({ [name]: { status: "failed", message: error.message } });
      if (error.mayPass) timer = setTimeout(read, RETRY_PAUSE, question, signal);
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
