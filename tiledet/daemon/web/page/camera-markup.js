// The empty page's welcome, and the dialogs in which a camera is set up. No user's text is ever put in here.

const chip = (type, name, value, text) =>
  `<label><input type="${type}" name="${name}" value="${value}"><span>${text}</span></label>`;
const PLAIN = 'autocomplete="off" autocapitalize="off" autocorrect="off" spellcheck="false"';

export const WELCOME = `
<section id="welcome" class="card" hidden>
  <img src="page/icon.svg" alt="" width="56" height="56">
  <h2>Add your first camera</h2>
  <p>You need its user name and password. tiledet then marks what it sees in the picture, and keeps a list of visits.</p>
  <button class="primary">Add a camera</button>
</section>
<button id="add-camera" hidden>Add a camera</button>`;

export const DIALOGS = `
<dialog id="camera-form" aria-labelledby="camera-form-title">
  <div>
    <header>
      <h2 id="camera-form-title" data-part="title" tabindex="-1" autofocus></h2>
      <button data-answer="" type="button">Cancel</button>
    </header>
    <form data-part="form" novalidate>
      <div class="fields">
        <section data-part="connection" aria-label="Connection">
          <div class="pair address">
            <label>Address<input name="address" inputmode="url" placeholder="192.168.1.20 or rtsp://…" ${PLAIN}></label>
            <button data-part="find" type="button">Find cameras</button>
          </div>
          <div class="pair">
            <label>User name<input name="username" ${PLAIN}></label>
            <label>Password<input name="password" type="password" autocomplete="new-password"></label>
          </div>
          <div class="pair address">
            <p data-part="hint" class="quiet" role="status"></p>
            <button data-part="try" type="button">Show picture</button>
          </div>
          <div data-part="screen" class="screen">
            <img data-part="picture" alt="The camera's picture" hidden>
            <p data-part="news" role="status"></p>
            <ul data-part="found" aria-label="Cameras on the network"></ul>
            <button data-part="remedy" type="button" hidden></button>
          </div>
        </section>
        <section aria-label="Settings">
          <label>Name<input name="title" maxlength="64" autocomplete="off"></label>
          <fieldset>
            <legend>Look for</legend>
            <div data-part="classes" class="choices"></div>
            <details data-part="more"><summary>More kinds</summary><div data-part="moreClasses" class="choices"></div></details>
          </fieldset>
          <fieldset>
            <legend>Sensitivity</legend>
            <div class="choices">
              ${chip("radio", "sensitivity", "low", "Low")}
              ${chip("radio", "sensitivity", "normal", "Normal")}
              ${chip("radio", "sensitivity", "high", "High")}
              ${chip("radio", "sensitivity", "own", "As before")}
            </div>
            <p class="quiet">Low gives fewer false alarms. High finds more that is faint or far.</p>
          </fieldset>
          <label class="option">
            <input name="movers" type="checkbox">
            <span>Report other things that move<small>Also what is too small to name. For a camera that never turns.</small></span>
          </label>
          <label class="option">
            <input name="clips" type="checkbox">
            <span>Keep a clip of each visit<small data-part="clips"></small></span>
          </label>
          <details data-part="rare">
            <summary>More settings</summary>
            <fieldset>
              <legend>Turn the picture</legend>
              <div class="choices">
                ${chip("radio", "rotate", 0, "No")}
                ${chip("radio", "rotate", 90, "Right")}
                ${chip("radio", "rotate", 270, "Left")}
                ${chip("radio", "rotate", 180, "Upside down")}
              </div>
            </fieldset>
            <label class="option">
              <input name="udp" type="checkbox">
              <span>Receive by UDP<small>Only for a camera that refuses TCP.</small></span>
            </label>
            <label class="option">
              <input name="trusting" type="checkbox">
              <span>Accept any certificate<small>Others on the network could then get the password.</small></span>
            </label>
          </details>
        </section>
      </div>
      <footer>
        <p data-part="error" class="wrong" role="alert"></p>
        <button data-part="remove" type="button" class="danger">Remove</button>
        <button data-part="save" class="primary">Save</button>
      </footer>
    </form>
  </div>
</dialog>

<dialog id="remove-camera" class="small" aria-labelledby="remove-camera-title">
  <div>
    <h2 id="remove-camera-title"></h2>
    <p class="quiet">Its login, zones and lines are forgotten. Its past visits stay in History.</p>
    <div class="row">
      <button data-answer="" autofocus>Keep it</button>
      <button data-answer="remove" class="danger">Remove</button>
    </div>
  </div>
</dialog>`;
